//! Where a node spills, and what `start` makes of a folder that cannot work.

use crate::alone::is_alone;
use crate::support::*;
use serde::{Deserialize, Serialize};
use std::fs;
use std::path::{Path, PathBuf};
use tasklane::{Cause, Context, Emitter, Error, MapReduce, NoError, Node, NodeBuilder, StartError};
use tasklane_tcp::Tcp;

/// Emits this many values, and gives the nameless files that the process has open as it reduces.
#[derive(Serialize, Deserialize)]
struct OpenFiles;

impl MapReduce for OpenFiles {
    const NAME: &'static str = "open files";
    type Input = u32;
    type Key = ();
    type Value = u32;
    type Output = Vec<PathBuf>;
    type Error = NoError;

    async fn map(&self, count: u32, out: &mut Emitter<Self>, _: &Context) -> Result<(), NoError> {
        (0..count).for_each(|value| out.emit(&(), value));
        Ok(())
    }

    fn reduce(&self, (): &(), _: impl Iterator<Item = u32>) -> Result<Vec<PathBuf>, NoError> {
        let entries = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let files = entries.filter_map(|entry| entry.path().read_link().ok());
        Ok(files.filter(|file| file.to_string_lossy().ends_with(" (deleted)")).collect())
    }
}

const SPILLS: u32 = 5000;

async fn start(node: NodeBuilder) -> Node {
    let node = node.slots(1).shuffle_memory(8 << 10).register_job::<OpenFiles>();
    node.start(Tcp::dial_only()).soon().await.unwrap()
}

async fn spill_files(node: &Node, values: u32) -> Result<Vec<PathBuf>, Error<NoError>> {
    let job = node.executor().map_reduce(OpenFiles).splits([values]);
    Ok(job.collect::<Vec<_>>().soon().await?.remove(0).1)
}

#[tokio::test]
async fn a_folder_that_cannot_work_fails_the_start_with_its_path_and_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let [missing, file] = ["missing", "file"].map(|name| folder.path().join(name));
    fs::write(&file, "").unwrap();
    // Not even root can make a file in `/proc`.
    for path in [&missing, &file, Path::new("/proc")] {
        let started = Node::builder().spill_folder(path).start(Tcp::dial_only()).soon().await;
        let Err(StartError::Setting(error)) = started else { panic!("{path:?}: {started:?}") };
        let cause = tempfile::tempfile_in(path).unwrap_err().kind();
        let text = error.to_string();
        assert_eq!(error.setting(), "spill_folder");
        assert!(text.contains(path.to_str().unwrap()), "{text}");
        assert!(text.contains("os error") || text.contains(&cause.to_string()), "{text}");
    }
    let _node = start(Node::builder().spill_folder(folder.path())).await;
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 1, "the check left a file");
}

#[tokio::test]
async fn a_node_with_nowhere_to_write_starts_and_works_until_it_must_spill() {
    if cfg!(unix) && is_alone(&[("TMPDIR", "/proc")]) {
        let node = start(Node::builder()).await;
        spill_files(&node, 1).await.unwrap();
        let error = spill_files(&node, SPILLS).await.unwrap_err();
        assert!(
            matches!(error.cause(), Cause::Spill(it) if it.contains("`spill_folder`")),
            "{error}"
        );
    }
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;

    fn is_memory(folder: &Path) -> bool {
        let mut stat = std::process::Command::new("stat");
        stat.args(["-f", "-c", "%T"]).arg(folder).output().unwrap().stdout == b"tmpfs\n"
    }

    fn has_memory_and_disk() -> bool {
        let disk = Path::new("/var/tmp");
        is_memory(Path::new("/dev/shm")) && !is_memory(disk) && tempfile::tempfile_in(disk).is_ok()
    }

    #[tokio::test]
    async fn spills_go_to_disk_where_the_temporary_folder_is_memory_unless_sent_there() {
        if has_memory_and_disk() && is_alone(&[("TMPDIR", "/dev/shm")]) {
            let files = spill_files(&start(Node::builder()).await, SPILLS).await.unwrap();
            assert!(matches!(&files[..], [it] if !is_memory(it.parent().unwrap())), "{files:?}");

            let node = start(Node::builder().spill_folder("/dev/shm")).await;
            let files = spill_files(&node, SPILLS).await.unwrap();
            assert!(files.iter().any(|file| file.starts_with("/dev/shm")), "{files:?}");
        }
    }

    #[tokio::test]
    async fn a_relative_folder_stays_the_one_that_was_checked() {
        if is_alone(&[]) {
            let folder = tempfile::tempdir().unwrap();
            std::env::set_current_dir(&folder).unwrap();
            let node = start(Node::builder().spill_folder(".")).await;
            std::env::set_current_dir("/proc").unwrap();
            let files = spill_files(&node, SPILLS).await.unwrap();
            assert!(files[0].starts_with(folder.path().canonicalize().unwrap()), "{files:?}");
        }
    }
}
