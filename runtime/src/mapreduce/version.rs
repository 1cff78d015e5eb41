//! A version of a text file: the lengths and checksums of its blocks of lines.
//!
//! Only the bytes can identify a version. Equal copies on two hosts differ in inode and times, while
//! a rewrite can leave the inode, the length and the times as they were.

use serde::{Deserialize, Serialize};
use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64};

/// A block ends with the line that brings it to this length, or with its piece.
const BLOCK: u64 = 256 << 10;
const BUFFER: usize = 64 << 10;
const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Whole lines, which are checked together before a mapper sees any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Block {
    len: u64,
    checksum: u64,
}

/// Blocks that follow each other in a file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Piece {
    pub start: u64,
    pub blocks: Vec<Block>,
}

/// It looks first, since opening a pipe would wait for a writer.
pub(super) fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::open(path)
}

impl Block {
    /// Reads the lines that begin in the next `least` bytes, and holds none of them in memory.
    fn scan(text: &mut impl BufRead, least: u64) -> io::Result<Self> {
        let (mut hasher, mut len) = (Xxh3Default::new(), 0);
        loop {
            let bytes = text.fill_buf()?;
            let too_soon = (least - 1).saturating_sub(len) as usize;
            let line_end = bytes.iter().skip(too_soon).position(|byte| *byte == b'\n');
            let taken = line_end.map_or(bytes.len(), |place| too_soon + place + 1);
            hasher.update(&bytes[..taken]);
            text.consume(taken);
            len += taken as u64;
            if line_end.is_some() || taken == 0 {
                return Ok(Self { len, checksum: hasher.digest() });
            }
        }
    }

    /// Replaces `lines` with the next bytes of `file`, which must be this block's.
    pub fn read(self, file: &mut File, lines: &mut Vec<u8>) -> io::Result<()> {
        lines.clear();
        lines.reserve(self.len.min(2 * BLOCK) as usize);
        if (file.take(self.len).read_to_end(lines)? as u64) < self.len {
            return Err(io::Error::other("it has become shorter since it was cut into splits"));
        }
        if xxh3_64(lines) != self.checksum {
            return Err(io::Error::other(
                "it has changed since it was cut into splits, or this node has another copy",
            ));
        }
        Ok(())
    }
}

/// A file that is being cut. What is appended to it after it was opened is no part of it.
pub(super) struct Source {
    file: File,
    opened: Metadata,
    /// Where its text lies, after any byte-order mark.
    pub text: Range<u64>,
}

impl Source {
    pub fn open(path: &Path) -> io::Result<Self> {
        let (file, mut head) = (open(path)?, Vec::with_capacity(BYTE_ORDER_MARK.len()));
        let opened = file.metadata()?;
        (&file).take(opened.len().min(BYTE_ORDER_MARK.len() as u64)).read_to_end(&mut head)?;
        let start = if head == BYTE_ORDER_MARK { head.len() as u64 } else { 0 };
        Ok(Self { file, text: start..opened.len(), opened })
    }

    /// Divides the text into one piece for each of `ends`, with the lines that begin before it.
    ///
    /// It fails if the file is rewritten meanwhile, as the pieces might then be of two versions.
    pub fn pieces(&self, ends: &[u64]) -> io::Result<Vec<Piece>> {
        let (pieces, now) = (self.scan(ends)?, self.file.metadata()?);
        let is_one_version = if now.len() > self.opened.len() {
            // A log that grows has new times, so only a second reading shows that its start is the same.
            pieces == self.scan(ends)?
        } else {
            now.len() == self.opened.len() && times(&now) == times(&self.opened)
        };
        is_one_version.then_some(pieces).ok_or_else(changed_while_cut)
    }

    fn scan(&self, ends: &[u64]) -> io::Result<Vec<Piece>> {
        let (mut file, mut at) = (&self.file, self.text.start);
        file.seek(SeekFrom::Start(at))?;
        let mut text = BufReader::with_capacity(BUFFER, file.take(self.text.end - at));
        let mut pieces = Vec::with_capacity(ends.len());
        for &end in ends {
            let mut piece = Piece { start: at, blocks: Vec::new() };
            while at < end {
                let block = Block::scan(&mut text, BLOCK.min(end - at))?;
                if block.len == 0 {
                    return Err(changed_while_cut());
                }
                at += block.len;
                piece.blocks.push(block);
            }
            pieces.push(piece);
        }
        Ok(pieces)
    }
}

fn changed_while_cut() -> io::Error {
    io::Error::other("it changed while it was being cut into splits")
}

/// A writer can put the time of modification back, but not that of the inode's last change.
#[cfg(unix)]
fn times(file: &Metadata) -> impl PartialEq + use<> {
    use std::os::unix::fs::MetadataExt;
    (file.modified().ok(), file.ctime(), file.ctime_nsec())
}

#[cfg(not(unix))]
fn times(file: &Metadata) -> impl PartialEq + use<> {
    file.modified().ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::Write;
    use std::time::SystemTime;

    fn cut_after(change: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Vec<Piece>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(b"one\ntwo")?;
        file.as_file().set_modified(SystemTime::UNIX_EPOCH)?;
        let source = Source::open(file.path())?;
        change(file.as_file_mut()).unwrap();
        source.pieces(&[1, 7])
    }

    #[test]
    fn a_file_may_grow_while_it_is_cut_but_not_be_rewritten_or_shrink() {
        let untouched = cut_after(|_| Ok(())).unwrap();
        assert_eq!(cut_after(|file| file.write_all(b" more\n")).unwrap(), untouched);
        assert!(cut_after(|file| file.rewind().and_then(|()| file.write_all(b"six"))).is_err());
        for len in [0, 5] {
            assert!(cut_after(|file| file.set_len(len)).is_err());
        }
    }
}
