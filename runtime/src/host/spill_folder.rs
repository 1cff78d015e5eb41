//! The folder for the spill file, on a real machine.

use std::path::{Path, PathBuf};
use std::{env, io};

/// The system's temporary folder, unless that is memory and another usual place is on a disk.
pub(super) fn choose() -> PathBuf {
    let (temporary, home) = (env::temp_dir(), env::home_dir());
    if !is_memory(&temporary) {
        return temporary;
    }
    let others = [
        Some("/var/tmp".into()),
        Some("/tmp".into()),
        env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
        home.as_ref().map(|home| home.join(".cache")),
        home,
    ];
    let mut on_disk = others.into_iter().flatten().filter(|folder| !is_memory(folder));
    on_disk.find_map(|folder| check(&folder).ok()).unwrap_or_else(|| {
        let folder = temporary.display();
        tracing::warn!(%folder, "spilling to memory, as no usual folder is on a disk; set `spill_folder`");
        temporary
    })
}

/// Makes a file in `folder` and drops it. Returns the folder's absolute path.
pub(super) fn check(folder: &Path) -> io::Result<PathBuf> {
    let folder = std::path::absolute(folder)?;
    tempfile::tempfile_in(&folder)?;
    Ok(folder)
}

#[cfg(target_os = "linux")]
fn is_memory(folder: &Path) -> bool {
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    const RAMFS_MAGIC: u32 = 0x8584_58f6;
    rustix::fs::statfs(folder).is_ok_and(|it| matches!(it.f_type as u32, TMPFS_MAGIC | RAMFS_MAGIC))
}

#[cfg(not(target_os = "linux"))]
fn is_memory(_: &Path) -> bool {
    false
}
