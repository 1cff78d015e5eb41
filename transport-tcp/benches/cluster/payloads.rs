//! Large tasks with results as large, beside the same bytes echoed over bare TCP.

use crate::peer::{Peer, Role};
use crate::spread;
use crate::tasks::join;
use anyhow::{Result, ensure};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::time::Instant;
use tasklane::{Context, NoError, Node, Task};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const SIZE: usize = 1 << 20;
const COUNT: usize = 1000;

#[derive(Serialize, Deserialize)]
pub struct Bounce(pub ByteBuf);

impl Task for Bounce {
    const NAME: &'static str = "bounce";
    type Output = ByteBuf;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<ByteBuf, NoError> {
        Ok(self.0)
    }
}

/// The same with no word to serde about bytes.
#[derive(Serialize, Deserialize)]
pub struct BounceVec(Vec<u8>);

impl Task for BounceVec {
    const NAME: &'static str = "bounce-vec";
    type Output = Vec<u8>;
    type Error = NoError;

    async fn run(self, _: Context) -> Result<Vec<u8>, NoError> {
        Ok(self.0)
    }
}

fn megabytes_per_second(start: Instant) -> f64 {
    (SIZE * COUNT) as f64 / 1e6 / start.elapsed().as_secs_f64()
}

async fn echoed(payload: &[u8]) -> Result<f64> {
    let peer = Peer::start(Role::Echo).await?;
    let (mut reader, mut writer) = peer.connect().await?.into_split();
    let (start, mut back) = (Instant::now(), vec![0; SIZE]);
    let write = async {
        for _ in 0..COUNT {
            writer.write_all(payload).await?;
        }
        anyhow::Ok(())
    };
    let read = async {
        for _ in 0..COUNT {
            reader.read_exact(&mut back).await?;
            ensure!(back == payload);
        }
        Ok(())
    };
    tokio::try_join!(write, read)?;
    Ok(megabytes_per_second(start))
}

async fn mapped<T>(payload: &[u8], task: fn(Vec<u8>) -> T) -> Result<f64>
where
    T: Task<Output: AsRef<[u8]>, Error = NoError>,
{
    let peer = Peer::start(Role::Tasklane).await?;
    let (node, start) = (join(Node::builder(), &peer).await?, Instant::now());
    let mut results = node.executor().map((0..COUNT).map(|_| task(payload.to_vec())));
    while let Some((_, result)) = results.next().await {
        ensure!(result?.as_ref() == payload);
    }
    Ok(megabytes_per_second(start))
}

pub async fn compare(rounds: u16) -> Result<()> {
    let (payload, mut results) = (Vec::from_iter((0..SIZE).map(|at| (at % 251) as u8)), Vec::new());
    for _ in 0..rounds {
        results.push([
            echoed(&payload).await?,
            mapped(&payload, |bytes| Bounce(bytes.into())).await?,
            mapped(&payload, BounceVec).await?,
        ]);
    }
    println!("payloads: {COUNT} of 1 MiB, there and back; medians of {rounds}");
    println!("{:<25}{:>10}{:>10}{:>10}", "", "MB/s", "least", "most");
    let rows = [(0, "TCP echo"), (1, "map of serde_bytes"), (2, "map of Vec<u8>")];
    let [echo, ours, plain] = rows.map(|(system, name)| {
        let [least, median, most] = spread(results.iter().map(|round| round[system]));
        println!("{name:<25}{median:>10.0}{least:>10.0}{most:>10.0}");
        median
    });
    println!("Tasklane has {:.2} of the echo's speed", ours / echo);
    println!("a Vec<u8> has {:.2} of serde_bytes's\n", plain / ours);
    Ok(())
}
