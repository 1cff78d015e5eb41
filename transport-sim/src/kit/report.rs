//! How a test's failure is replayed, and where it is saved.

use super::seeds::REPLAY;
use crate::Failure;
use std::path::Path;

/// The test harness names each test's thread after it.
pub(super) fn test_name() -> Option<String> {
    std::thread::current().name().filter(|name| *name != "main").map(String::from)
}

pub(super) fn replay_command(seed: u64) -> String {
    let command = test_name().map(|name| format!("cargo test {name}"));
    format!("{REPLAY}={seed} {}", command.as_deref().unwrap_or("<the command that ran this>"))
}

/// Saves the plan and the timeline, and says where.
pub(super) fn save(failure: &Failure, folder: &Path) -> String {
    if !failure.has_story() {
        return String::new();
    }
    let name = test_name().unwrap_or("sim".into()).replace(|it: char| !it.is_alphanumeric(), "_");
    // A replay must not write over the shrunk plan.
    let suffix = if std::env::var_os(REPLAY).is_some() { "-replay" } else { "" };
    let [plan, page] =
        ["toml", "html"].map(|kind| folder.join(format!("{name}-{}{suffix}.{kind}", failure.seed)));
    let saved = std::fs::create_dir_all(folder)
        .and_then(|()| std::fs::write(&plan, failure.plan.to_string()))
        .and_then(|()| std::fs::write(&page, failure.timeline()));
    match saved {
        Ok(()) => format!(
            "\nThe plan is in {}; {REPLAY} takes that path too.\nIts timeline is in {}.",
            plan.display(),
            page.display()
        ),
        Err(error) => format!("\nThe plan could not be saved in {}: {error}", folder.display()),
    }
}
