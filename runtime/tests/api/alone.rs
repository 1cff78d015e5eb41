//! Runs a test in a process of its own, so that it can have its own environment and folder.

use std::process::Command;

const MARK: &str = "RUN_THIS_TEST_ALONE";

/// Whether this is that process. If not, it runs the calling test in one with these variables, and
/// requires that it passes.
pub fn is_alone(variables: &[(&str, &str)]) -> bool {
    if std::env::var_os(MARK).is_some() {
        return true;
    }
    // The harness names each test's thread after it.
    let test = std::thread::current().name().expect("a test's thread").to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", &test]).env(MARK, "1").envs(variables.iter().copied());
    let output = command.output().unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
    false
}
