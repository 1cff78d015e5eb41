use crate::support::{Running, example, stderr};
use rustix::process::Signal;
use std::io::{BufRead, BufReader};
use std::process::Stdio;

#[test]
fn reports_go_on_from_their_pages_after_every_process_is_killed() {
    let folder = tempfile::tempdir().unwrap();
    let jobs = || {
        let mut command = example("jobs");
        command.current_dir(folder.path()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    };
    let mut first = Running(jobs().spawn().unwrap());
    let mut lines = BufReader::new(first.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    let saved = lines.find(|line| line.ends_with("page 3 is saved")).unwrap();
    first.signal(Signal::KILL);
    drop(first);

    let both = [(); 2].map(|()| jobs().spawn().unwrap()).map(|it| it.wait_with_output().unwrap());
    let reports: String = (0..8).map(|report| format!("report-{report}: 10 pages\n")).collect();
    for output in &both {
        assert!(
            output.status.success() && output.stdout == reports.as_bytes(),
            "{}",
            stderr(output)
        );
    }
    let log: String = both.iter().map(stderr).collect();
    assert!(!log.contains(&saved) && log.contains("sweep@"), "{log}");
    assert_eq!(log.matches("page 10 is saved").count(), 8, "{log}");
}
