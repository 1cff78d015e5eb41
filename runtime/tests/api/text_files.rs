//! Splits give the version of a file that was cut, or an error that names the file.

use crate::alone::is_alone;
use crate::support::*;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use tasklane::mapreduce::TextSplit;
use tasklane::{Context, Emitter, MapReduce, TaskError};
use tempfile::TempDir;

/// Enough for several calls of `take` in one split.
const LINES: usize = 100_000;

fn monday() -> Vec<u8> {
    b"monday\n".repeat(LINES)
}

fn friday() -> Vec<u8> {
    b"friday\n".repeat(LINES)
}

fn file_with(text: impl AsRef<[u8]>) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("input");
    fs::write(&path, text).unwrap();
    (folder, path)
}

fn read_all(splits: &[TextSplit]) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for split in splits {
        split.read(|lines| {
            text.extend_from_slice(lines);
            ControlFlow::Continue(())
        })?;
    }
    Ok(text)
}

#[track_caller]
fn assert_names<T>(result: Result<T, impl ToString>, path: &Path) {
    let error = result.err().expect("the change was not noticed").to_string();
    assert!(error.contains(path.to_str().unwrap()), "{error}");
}

fn rename_over(path: &Path, text: &[u8]) {
    fs::write(path.with_extension("next"), text).unwrap();
    fs::rename(path.with_extension("next"), path).unwrap();
}

/// Leaves the inode, the length and the time of modification as they were.
fn overwrite(path: &Path, text: &[u8]) {
    let mut file = File::options().write(true).open(path).unwrap();
    let modified = file.metadata().unwrap().modified().unwrap();
    file.write_all(text).unwrap();
    file.set_modified(modified).unwrap();
}

#[test]
fn a_file_that_has_changed_since_the_cut_is_named() {
    let changes: [fn(&Path); 7] = [
        |path| rename_over(path, &friday()),
        |path| rename_over(path, &b"wednesday\n".repeat(LINES)),
        |path| overwrite(path, &friday()),
        |path| overwrite(path, &[&monday()[..350_000], b"s"].concat()),
        |path| File::options().write(true).open(path).unwrap().set_len(699_997).unwrap(),
        |path| fs::remove_file(path).unwrap(),
        |path| fs::remove_file(path).and_then(|()| fs::create_dir(path)).unwrap(),
    ];
    for change in changes {
        for size in [7000, u64::MAX] {
            let (_folder, path) = file_with(monday());
            let splits = TextSplit::cut([&path], size).unwrap();
            change(&path);
            assert_names(read_all(&splits), &path);
        }
    }
}

#[cfg(unix)]
#[test]
fn a_link_that_is_swapped_for_one_to_an_older_file_is_named() {
    let ((_a, old), (_b, new)) = (file_with(friday()), file_with(monday()));
    let link = new.with_file_name("current");
    std::os::unix::fs::symlink(new, &link).unwrap();
    let splits = TextSplit::cut([&link], 7000).unwrap();
    fs::remove_file(&link).unwrap();
    std::os::unix::fs::symlink(old, &link).unwrap();
    assert_names(read_all(&splits), &link);
}

#[test]
fn a_change_in_the_middle_of_a_read_never_reaches_a_mapper_even_if_it_would_break_off() {
    let (_folder, path) = file_with(monday());
    let split = TextSplit::cut([&path], u64::MAX).unwrap().remove(0);
    let mut saw_friday = false;
    let read = split.read(|lines| {
        overwrite(&path, &friday());
        saw_friday = lines.ends_with(b"friday\n");
        if saw_friday { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    });
    assert!(!saw_friday);
    assert_names(read, &path);
}

#[test]
fn what_is_appended_after_the_cut_is_left_out() {
    for text in ["", "whole\n", "whole\nhal"] {
        for size in [1, 4, 1 << 20] {
            let (_folder, path) = file_with(text);
            let splits = TextSplit::cut([&path], size).unwrap();
            File::options().append(true).open(&path).unwrap().write_all(b"f\nmore\n").unwrap();
            assert_eq!(read_all(&splits).unwrap(), text.as_bytes());
        }
    }
}

#[test]
fn an_equal_copy_with_another_inode_and_other_times_is_the_same_version() {
    let (_folder, path) = file_with(monday());
    let splits = TextSplit::cut([&path], 7000).unwrap();
    rename_over(&path, &monday());
    File::options().write(true).open(&path).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    assert!(read_all(&splits).unwrap() == monday());
}

#[test]
fn only_a_leading_byte_order_mark_is_left_out_whatever_the_size_of_a_split() {
    let cases: [(&[u8], &[u8]); 5] = [
        (b"\xef\xbb\xbfa\n\xef\xbb\xbfb\n", b"a\n\xef\xbb\xbfb\n"),
        (b"\xef\xbb\xbf\xef\xbb\xbf", b"\xef\xbb\xbf"),
        (b"\xef\xbb\xbf\n", b"\n"),
        (b"\xef\xbb\xbf", b""),
        (b"\xef\xbb", b"\xef\xbb"),
    ];
    for (text, expected) in cases {
        let (_folder, path) = file_with(text);
        for size in (0..12).chain([1 << 20]) {
            let splits = TextSplit::cut([&path, &path], size).unwrap();
            assert_eq!(read_all(&splits).unwrap(), expected.repeat(2), "splits of {size}");
        }
    }
}

#[test]
fn a_relative_path_means_the_file_of_the_process_that_cut_it() {
    if is_alone(&[]) {
        let ((submitter, _), (worker, _)) = (file_with("ours\n"), file_with("else\n"));
        std::env::set_current_dir(&submitter).unwrap();
        let splits = TextSplit::cut(["input"], 100).unwrap();
        std::env::set_current_dir(&worker).unwrap();
        assert_eq!(read_all(&splits).unwrap(), b"ours\n");
    }
}

/// Counts equal lines. Each map that has read its split then replaces the file.
#[derive(Serialize, Deserialize)]
struct Replacing(PathBuf);

impl MapReduce for Replacing {
    const NAME: &'static str = "replacing";
    type Input = TextSplit;
    type Key = String;
    type Value = usize;
    type Output = usize;
    type Error = TaskError;

    async fn map(
        &self,
        split: TextSplit,
        out: &mut Emitter<Self>,
        _: &Context,
    ) -> Result<(), TaskError> {
        String::from_utf8(read_all(&[split])?)?.lines().for_each(|line| out.emit(line, 1));
        rename_over(&self.0, b"new\nnew\n");
        Ok(())
    }

    fn reduce(&self, _: &String, counts: impl Iterator<Item = usize>) -> Result<usize, TaskError> {
        Ok(counts.sum())
    }
}

#[tokio::test]
async fn a_job_whose_file_is_replaced_between_two_maps_fails_and_names_it() {
    let (_folder, path) = file_with("old\nold\n");
    let mut cluster = Cluster::new();
    let node = cluster.start(cluster.describe("both").register_job::<Replacing>()).await;
    let splits = TextSplit::cut([&path], 4).unwrap();
    let job = node.executor().map_reduce(Replacing(path.clone())).splits(splits);
    assert_names(job.collect::<BTreeMap<_, _>>().soon().await, &path);
}
