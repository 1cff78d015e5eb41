//! Who holds a socket, on systems that cannot be asked.
//!
//! Each end of a new connection locks a file that is named after its socket's addresses, in a
//! folder that only its user can write. The lock ends with the process, so a file that a crash left
//! vouches for nobody.

#![cfg_attr(target_os = "linux", allow(dead_code))]

use super::{Ends, Owner};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use tokio::net::TcpStream;

/// Tells this user's other processes that a socket is this user's. Drop it before the socket.
pub(crate) struct Claim {
    path: PathBuf,
    _lock: File,
}

impl Claim {
    /// `None` beyond loopback, or if the folder is unusable, which the other end's check reports.
    pub(crate) fn new(socket: &TcpStream) -> Option<Self> {
        let ends = Ends::of(socket).ok().filter(|ends| ends.remote.ip().is_loopback())?;
        Self::within(&folder().ok()?, ends).ok()
    }

    fn within(folder: &Path, ends: Ends) -> io::Result<Self> {
        let path = file(folder, ends)?;
        let lock = File::create(&path)?;
        // Only a check can be holding it, and for no longer than a system call.
        lock.lock()?;
        Ok(Self { path, _lock: lock })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

pub(super) fn other_end(ends: Ends) -> io::Result<Owner> {
    claimant(&folder()?, ends.reversed())
}

fn claimant(folder: &Path, ends: Ends) -> io::Result<Owner> {
    match File::open(file(folder, ends)?).map(|file| file.try_lock_shared()) {
        Ok(Err(TryLockError::WouldBlock)) => Ok(Owner::ThisUser),
        Ok(Ok(())) => Ok(Owner::Unknown),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Owner::Unknown),
        Err(error) | Ok(Err(TryLockError::Error(error))) => Err(error),
    }
}

fn file(folder: &Path, Ends { local, remote }: Ends) -> io::Result<PathBuf> {
    make_private(folder).map_err(|error| {
        io::Error::new(error.kind(), format!("cannot use {}: {error}", folder.display()))
    })?;
    Ok(folder.join(format!("{local}-{remote}").replace(':', "_")))
}

/// It depends on no variable, so that a service and a shell agree on it.
#[cfg(unix)]
fn folder() -> io::Result<PathBuf> {
    Ok(format!("/tmp/tasklane-{}", rustix::process::geteuid().as_raw()).into())
}

#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<()> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    match fs::DirBuilder::new().mode(0o700).create(folder) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
        Ok(()) | Err(_) => {}
    }
    let found = fs::symlink_metadata(folder)?;
    let is_ours = found.is_dir() && found.uid() == rustix::process::geteuid().as_raw();
    if !is_ours || found.mode() & 0o077 != 0 {
        return Err(io::Error::other("it is not a folder that only this user can open"));
    }
    Ok(())
}

#[cfg(not(unix))]
fn folder() -> io::Result<PathBuf> {
    let home = std::env::home_dir().ok_or_else(|| io::Error::other("this user has no profile"))?;
    Ok(home.join(".tasklane"))
}

/// A folder in a user's profile inherits the profile's access list.
#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends() -> Ends {
        Ends::new("[::1]:1".parse().unwrap(), "[::1]:2".parse().unwrap())
    }

    #[test]
    fn a_claim_vouches_for_its_own_socket_and_only_while_it_is_held() {
        let parent = tempfile::tempdir().unwrap();
        let folder = parent.path().join("claims");
        fs::write(file(&folder, ends()).unwrap(), "left by a crash").unwrap();
        assert_eq!(claimant(&folder, ends()).unwrap(), Owner::Unknown);
        let claim = Claim::within(&folder, ends()).unwrap();
        assert_eq!(claimant(&folder, ends()).unwrap(), Owner::ThisUser);
        assert_eq!(claimant(&folder, ends().reversed()).unwrap(), Owner::Unknown);
        drop(claim);
        assert_eq!(claimant(&folder, ends()).unwrap(), Owner::Unknown);
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    }

    #[cfg(unix)]
    #[test]
    fn a_folder_that_is_a_link_or_open_to_others_or_anothers_is_not_trusted() {
        use std::os::unix::fs::{PermissionsExt, chown, symlink};
        let parent = tempfile::tempdir().unwrap();
        let [folder, link] = ["claims", "link"].map(|name| parent.path().join(name));
        let _claim = Claim::within(&folder, ends()).unwrap();
        symlink(&folder, &link).unwrap();
        claimant(&link, ends()).unwrap_err();
        for (mode, is_trusted) in [(0o770, false), (0o705, false), (0o700, true)] {
            fs::set_permissions(&folder, fs::Permissions::from_mode(mode)).unwrap();
            assert_eq!(claimant(&folder, ends()).is_ok(), is_trusted);
        }
        // Only root can give a folder away.
        if chown(&folder, Some(rustix::process::geteuid().as_raw() + 1), None).is_ok() {
            claimant(&folder, ends()).unwrap_err();
        }
    }
}
