//! Text files as a job's splits.

use super::version::{self, Piece, Source};
use serde::{Deserialize, Serialize};
use std::ffi::OsString;
use std::io::{self, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use tasklane_core::internals::MAX_SPLITS;

/// Opening a file costs about as much as reading this many bytes. It also keeps splits small to send.
const COST_OF_A_FILE: u64 = 1 << 10;

/// Some whole lines of some files: a part of a large one, or several small ones.
///
/// It names the files and has checksums of their lines. Every node that maps it must see the same
/// bytes under the same absolute paths, in one shared file or in a copy of its own.
///
/// ```
/// # use std::ops::ControlFlow;
/// let mut bytes = 0;
/// for split in tasklane::mapreduce::TextSplit::cut(["Cargo.toml"], 100)? {
///     split.read(|lines| {
///         bytes += lines.len();
///         ControlFlow::Continue(())
///     })?;
/// }
/// assert_eq!(bytes, std::fs::read("Cargo.toml")?.len());
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TextSplit {
    /// Serde refuses a `PathBuf` that is not UTF-8.
    pieces: Vec<(OsString, Piece)>,
}

fn named(path: &Path) -> impl Fn(io::Error) -> io::Error {
    move |error| io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

impl TextSplit {
    /// Cuts `files` into splits of about `size` bytes. Every line is in exactly one. A file's leading
    /// UTF-8 byte-order mark is left out, and a relative path is taken from the current folder.
    ///
    /// It reads each file through for its checksums, and blocks meanwhile. The splits stand for that
    /// version of the file, without what is appended later.
    ///
    /// # Errors
    /// If a file cannot be read, is no regular file or is rewritten during the call, which the
    /// message names, or if there would be more splits than a job may have.
    pub fn cut(
        files: impl IntoIterator<Item = impl Into<PathBuf>>,
        size: u64,
    ) -> io::Result<Vec<Self>> {
        let (mut splits, mut room) = (Vec::<Self>::new(), 0);
        for path in files.into_iter().map(Into::into) {
            let path = std::path::absolute(&path).map_err(named(&path))?;
            let source = Source::open(&path).map_err(named(&path))?;
            let (mut start, mut ends) = (source.text.start, Vec::new());
            while start < source.text.end {
                if room == 0 && splits.len() == MAX_SPLITS {
                    let problem = format!("splits of {size} bytes would be more than {MAX_SPLITS}");
                    return Err(io::Error::new(io::ErrorKind::InvalidInput, problem));
                } else if room == 0 {
                    splits.push(Self::default());
                    room = size.max(1);
                }
                let end = source.text.end.min(start.saturating_add(room));
                ends.push(end);
                room = room.saturating_sub((end - start).max(COST_OF_A_FILE));
                start = end;
            }
            // Each piece but the last has filled its split, so the file is in the latest splits.
            let first = splits.len() - ends.len();
            let pieces = source.pieces(&ends).map_err(named(&path))?;
            for (split, piece) in splits[first..].iter_mut().zip(pieces) {
                split.pieces.push((path.clone().into(), piece));
            }
        }
        Ok(splits)
    }

    /// Gives its lines to `take`, many at a time and with their line ends, until that breaks off. A
    /// line ends at a line feed or with its file, and is held in memory whole.
    ///
    /// Lines are checked before they are given, so `take` sees only the version that was cut.
    ///
    /// # Errors
    /// If a file cannot be read, or no longer has the lines that were cut. The message names it.
    pub fn read(&self, mut take: impl FnMut(&[u8]) -> ControlFlow<()>) -> io::Result<()> {
        let mut lines = Vec::new();
        for (path, piece) in &self.pieces {
            let path = Path::new(path);
            if read_piece(path, piece, &mut lines, &mut take).map_err(named(path))?.is_break() {
                break;
            }
        }
        Ok(())
    }
}

fn read_piece(
    path: &Path,
    piece: &Piece,
    lines: &mut Vec<u8>,
    take: &mut impl FnMut(&[u8]) -> ControlFlow<()>,
) -> io::Result<ControlFlow<()>> {
    let mut file = version::open(path)?;
    file.seek(SeekFrom::Start(piece.start))?;
    for block in &piece.blocks {
        block.read(&mut file, lines)?;
        if take(lines).is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    fn text() -> impl Strategy<Value = Vec<u8>> {
        prop::collection::vec(prop::sample::select(&b"\n\r a\xff\xff\xff"[..]), 0..3000)
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_line_is_in_one_split_whole(texts in prop::collection::vec(text(), 0..4), size in prop_oneof![0..9u64, 0..9000u64]) {
            let folder = tempfile::tempdir()?;
            let paths: Vec<_> = (0..texts.len()).map(|it| folder.path().join(it.to_string())).collect();
            paths.iter().zip(&texts).try_for_each(|(path, text)| std::fs::write(path, text))?;
            let lines = |text: &[u8]| text.split_inclusive(|it| *it == b'\n').map(Vec::from).collect::<Vec<_>>();
            let mut read = Vec::new();
            for split in TextSplit::cut(&paths, size)? {
                split.read(|block| {
                    read.extend(lines(block));
                    ControlFlow::Continue(())
                })?;
            }
            prop_assert_eq!(read, texts.iter().flat_map(|text| lines(text)).collect::<Vec<_>>());
        }
    }

    #[test]
    fn small_files_are_packed_and_trouble_with_one_names_it() {
        let folder = tempfile::tempdir().unwrap();
        let [a, b] = ["a", "b"].map(|name| folder.path().join(name));
        [&a, &b].into_iter().for_each(|path| std::fs::write(path, "some words\n").unwrap());
        let [split] = &TextSplit::cut([&a, &b], 1 << 20).unwrap()[..] else { panic!("one split") };
        std::fs::write(&b, "").unwrap();
        let error = split.read(|_| ControlFlow::Continue(())).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{}: it has become shorter", b.display())), "{error}");
        let error = TextSplit::cut([folder.path()], 1).unwrap_err().to_string();
        assert!(error.ends_with(": not a regular file"), "{error}");
    }
}
