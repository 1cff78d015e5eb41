//! The UTS benchmark's tree T3, with a fork at every node, on two workers and on rayon.

use crate::peer::Role;
use crate::spread;
use crate::tasks::two_workers;
use anyhow::{Result, ensure};
use rayon::prelude::*;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use serde::{Deserialize, Serialize};
use std::time::Instant;
use tasklane::{Context, Task, TaskError};

const NODES: u64 = 4_112_897;
const SEED: u32 = 42;
const ROOT_CHILDREN: u32 = 2000;
/// Any other node has this many children with this probability, and otherwise none.
const CHILDREN: (u32, f64) = (8, 0.124875);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Subtree {
    state: [u8; 20],
    is_root: bool,
}

fn hash(state: &[u8], number: u32) -> [u8; 20] {
    let (mut input, len) = ([0; 24], state.len() + 4);
    input[..state.len()].copy_from_slice(state);
    input[state.len()..len].copy_from_slice(&number.to_be_bytes());
    digest(&SHA1_FOR_LEGACY_USE_ONLY, &input[..len]).as_ref().try_into().expect("it has 20 bytes")
}

impl Subtree {
    fn children(self) -> u32 {
        let [.., a, b, c, d] = self.state;
        let drawn = f64::from(u32::from_be_bytes([a & 0x7f, b, c, d])) / f64::from(1_u32 << 31);
        match self.is_root {
            true => ROOT_CHILDREN,
            false if drawn < CHILDREN.1 => CHILDREN.0,
            false => 0,
        }
    }

    fn child(self, nth: u32) -> Self {
        Self { state: hash(&self.state, nth), is_root: false }
    }

    fn with_rayon(self) -> u64 {
        match self.children() {
            0 => 1,
            count => {
                let children = (0..count).into_par_iter().with_max_len(1);
                1 + children.map(|nth| self.child(nth).with_rayon()).sum::<u64>()
            }
        }
    }
}

impl Task for Subtree {
    const NAME: &'static str = "subtree";
    type Output = u64;
    type Error = TaskError;

    async fn run(self, cx: Context) -> Result<u64, TaskError> {
        let forks: Vec<_> = (0..self.children()).map(|nth| cx.fork(self.child(nth))).collect();
        let mut nodes = 1;
        for fork in forks.into_iter().rev() {
            nodes += fork.await?;
        }
        Ok(nodes)
    }
}

pub async fn compare(rounds: u16) -> Result<()> {
    let ((_workers, node), mut results) = (two_workers(Role::Tasklane).await?, Vec::new());
    // The tree is 1,572 levels deep.
    let pool = rayon::ThreadPoolBuilder::new().num_threads(2).stack_size(256 << 20).build()?;
    let root = Subtree { state: hash(&[0; 16], SEED), is_root: true };
    for _ in 0..rounds {
        let start = Instant::now();
        ensure!(pool.install(|| root.with_rayon()) == NODES);
        let (rayon, start) = (start.elapsed().as_secs_f64(), Instant::now());
        ensure!(node.submit(root).await? == NODES);
        results.push([rayon, start.elapsed().as_secs_f64()]);
    }
    println!("tree: {NODES} nodes; medians of {rounds}");
    println!("{:<25}{:>10}{:>10}{:>10}", "", "seconds", "least", "most");
    let [rayon, ours] = [(0, "rayon on two threads"), (1, "two workers")].map(|(system, name)| {
        let [least, median, most] = spread(results.iter().map(|round| round[system]));
        println!("{name:<25}{median:>10.2}{least:>10.2}{most:>10.2}");
        median
    });
    println!("Tasklane has {:.2} of rayon's speed\n", rayon / ours);
    Ok(())
}
