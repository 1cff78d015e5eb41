//! Looks one socket up in `/proc/net/tcp`. It takes milliseconds, as the kernel lists them all.

use super::{Ends, Entry};
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};

pub(super) fn find(ends: Ends) -> io::Result<Option<Entry>> {
    if let Some(entry) = search("/proc/net/tcp", ends)? {
        return Ok(Some(entry));
    }
    match search("/proc/net/tcp6", ends) {
        // The kernel has no IPv6.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        found => found,
    }
}

fn search(path: &str, ends: Ends) -> io::Result<Option<Entry>> {
    let named = |error: io::Error| io::Error::new(error.kind(), format!("{path}: {error}"));
    for line in BufReader::new(File::open(path).map_err(named)?).lines() {
        if let Some((_, entry)) = parse(&line.map_err(named)?).filter(|(its, _)| *its == ends) {
            return Ok(Some(entry));
        }
    }
    Ok(None)
}

/// `None` for the heading.
fn parse(line: &str) -> Option<(Ends, Entry)> {
    let fields: Vec<_> = line.split_whitespace().collect();
    let [_, local, remote, state, _, _, _, uid, _, inode, ..] = fields[..] else { return None };
    let state = u8::from_str_radix(state, 16).ok()?;
    let entry = Entry { state, uid: uid.parse().ok()?, is_held: inode != "0" };
    Some((Ends::new(address(local)?, address(remote)?), entry))
}

/// The host is printed as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = Vec::new();
    for start in (0..host.len()).step_by(8) {
        bytes.extend(u32::from_str_radix(host.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    }
    let host = match <[u8; 4]>::try_from(&bytes[..]) {
        Ok(bytes) => IpAddr::from(bytes),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}
