//! Who holds a socket, according to Linux.

mod netlink;
mod procfs;

use super::{Ends, Owner};
use netlink_packet_sock_diag::constants::{
    TCP_ESTABLISHED, TCP_FIN_WAIT1, TCP_FIN_WAIT2, TCP_LISTEN, TCP_SYN_RECV,
};
use std::{fs, io};
use tokio::net::TcpStream;

/// The kernel speaks for each socket, so here there is nothing to claim.
pub(crate) enum Claim {}

impl Claim {
    pub(crate) fn new(_: &TcpStream) -> Option<Self> {
        None
    }
}

/// What the kernel's table of TCP sockets says of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Entry {
    state: u8,
    uid: u32,
    /// Whether a process has it open. If none has, `uid` may be 0 whoever made it.
    is_held: bool,
}

pub(super) fn other_end(ends: Ends) -> io::Result<Owner> {
    let entry = match netlink::find(ends.reversed()) {
        Ok(Some(entry)) => Some(entry),
        // A kernel without `tcp_diag` finds no socket at all, not even this end's.
        Ok(None) if matches!(netlink::find(ends), Ok(Some(_))) => None,
        // Sandboxes often forbid netlink.
        Ok(None) | Err(_) => procfs::find(ends.reversed())?,
    };
    let me = rustix::process::geteuid().as_raw();
    match entry.map_or(Owner::Unknown, |entry| owner(entry, me)) {
        Owner::ThisUser if stands_for_others(me) => Err(io::Error::other(format!(
            "this process has uid {me}, which its user namespace gives to all users outside it too"
        ))),
        owner => Ok(owner),
    }
}

fn owner(entry: Entry, me: u32) -> Owner {
    match (entry.state, entry.is_held) {
        // Netlink gives the port's listener if the connection has no socket here, as under NAT.
        (TCP_LISTEN, _) => Owner::Unknown,
        (TCP_SYN_RECV, _) | (TCP_ESTABLISHED, false) => Owner::Unaccepted,
        (TCP_ESTABLISHED | TCP_FIN_WAIT1 | TCP_FIN_WAIT2, true) if entry.uid == me => {
            Owner::ThisUser
        }
        (TCP_ESTABLISHED | TCP_FIN_WAIT1 | TCP_FIN_WAIT2, true) => Owner::OtherUser(entry.uid),
        _ => Owner::Closed,
    }
}

/// Whether the kernel also reports `uid` for the users that this user namespace does not map.
fn stands_for_others(uid: u32) -> bool {
    const USUAL_OVERFLOW: u32 = 65_534;
    let overflow = fs::read_to_string("/proc/sys/kernel/overflowuid").ok();
    let overflow = overflow.and_then(|text| text.trim().parse().ok()).unwrap_or(USUAL_OVERFLOW);
    // A kernel without user namespaces has no map.
    uid == overflow && fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| !maps_all(&map))
}

fn maps_all(uid_map: &str) -> bool {
    let lengths = uid_map.lines().filter_map(|range| range.split_whitespace().nth(2));
    lengths.filter_map(|length| length.parse::<u64>().ok()).sum::<u64>() >= u32::MAX.into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::net::{TcpListener, TcpStream};
    use std::time::{Duration, Instant};

    /// Reading procfs can skip a line while other tests open and close sockets.
    fn eventually(holds: impl Fn() -> bool) -> bool {
        let deadline = Instant::now() + Duration::from_secs(45);
        std::iter::repeat_with(holds).take_while(|_| Instant::now() < deadline).any(|held| held)
    }

    #[test]
    fn both_sources_give_a_socket_an_owner_only_while_a_process_holds_it() {
        let me = rustix::process::geteuid().as_raw();
        for find in [netlink::find, procfs::find] {
            for address in ["127.0.0.1:0", "[::1]:0", "[::ffff:127.0.0.1]:0"] {
                let Ok(listener) = TcpListener::bind(address) else { continue };
                let ours = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
                let theirs = Ends::new(ours.peer_addr().unwrap(), ours.local_addr().unwrap());
                let seen_by = |uid| find(theirs).unwrap().map(|entry| owner(entry, uid));
                assert!(eventually(|| seen_by(me) == Some(Owner::Unaccepted)), "{address}");
                let accepted = listener.accept().unwrap();
                assert!(eventually(|| seen_by(me) == Some(Owner::ThisUser)), "{address}");
                assert!(eventually(|| seen_by(me + 1) == Some(Owner::OtherUser(me))), "{address}");
                drop(accepted);
                assert!(eventually(|| seen_by(0) == Some(Owner::Closed)), "{address}");
            }
        }
    }

    #[test]
    fn only_a_map_of_every_uid_leaves_no_user_unmapped() {
        assert!(maps_all("         0          0 4294967295\n"));
        assert!(!maps_all("0 1000 1\n1 100000 65536\n") && !maps_all(""));
    }
}
