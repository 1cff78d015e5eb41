//! The `chaos` command, as it is typed.

use crate::support::chaos;
use serde_json::{Value, json};
use std::path::Path;

/// The exit status, stdout and stderr.
fn typed(folder: &Path, args: &str) -> (i32, String, String) {
    let output = chaos().current_dir(folder).args(args.split(' ')).output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    (output.status.code().unwrap(), out, err)
}

fn last_line(out: &str) -> Value {
    serde_json::from_str(out.lines().last().unwrap()).unwrap()
}

#[test]
fn seeds_that_pass_are_totalled() {
    let (status, out, _) = typed(Path::new("."), "--seeds 5..25 --nodes 4 --json");
    let total = last_line(&out);
    assert_eq!((status, &total["seeds"], &total["failed"]), (0, &json!(20), &json!(0)));
    assert_eq!((&total["promises"], &total["shrunk_faults"]), (&json!([]), &Value::Null));
    for positive in
        [&total["simulated_s"], &total["wall_s"], &total["tasks"], &total["marks"]["link-resumed"]]
    {
        assert!(positive.as_f64().unwrap() > 0.0, "{total}");
    }
}

#[test]
fn a_time_limit_ends_a_run_of_endless_seeds() {
    let (status, out, _) = typed(Path::new("."), "--for 100ms --json");
    assert!(status == 0 && last_line(&out)["seeds"].as_u64() > Some(0));
}

#[test]
fn a_failure_is_shrunk_saved_and_replayed_by_the_command_that_it_prints() {
    let folder = tempfile::tempdir().unwrap();
    let (status, out, _) =
        typed(folder.path(), "--seeds 0..20 --plant retry-dropped --html page.html --json");
    let total = last_line(&out);
    assert_eq!((status, &total["promises"]), (1, &json!(["failover-succeeds"])));
    assert!(total["shrunk_faults"].as_u64().unwrap() <= 2);
    assert!(out.contains("\nseed: ") && out.contains("\nThe story of "), "{out}");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("<h1>failover-succeeds is broken</h1>"));

    let command = out.lines().find_map(|line| line.strip_prefix("replay: cargo chaos ")).unwrap();
    let (status, again, _) = typed(folder.path(), command);
    assert_eq!((status, again.lines().next()), (1, out.lines().next()));
    assert_eq!(typed(folder.path(), &command.replace("--plant retry-dropped ", "")).0, 0);
}

#[test]
fn a_hunt_fails_if_a_bug_escapes_a_try() {
    let hunt = |workload| {
        typed(
            Path::new("."),
            &format!("--hunt 1 --plant pin-ignored --nodes 2 --workload {workload}"),
        )
        .0
    };
    assert_eq!([hunt("aggregate"), hunt("forkjoin")], [0, 1]);
}

#[test]
fn the_list_has_workloads_and_bugs() {
    let list = last_line(&typed(Path::new("."), "--list --json").1);
    assert!(list["workloads"].as_array().unwrap().contains(&json!("mixed")));
    assert!(list["bugs"].as_array().unwrap().len() >= 15);
}

#[test]
fn bad_usage_exits_with_2_and_says_what_would_do() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("bad.toml"), "version = 1\nnodes = [{ slots = \"two\" }]")
        .unwrap();
    for (args, word) in [
        ("--workload mixd", "queues"),
        ("--plant nothing", "lease-skipped"),
        ("--engine steam", "turmoil"),
        ("--seeds 9..3", "empty"),
        ("--nodes 0", "1..=2048"),
        ("--for ever", "--for"),
        ("--replay absent.toml", "absent.toml"),
        ("--replay bad.toml", "line 2"),
    ] {
        let (status, _, err) = typed(folder.path(), args);
        assert!(status == 2 && err.contains(word), "{args}: {status}, {err}");
    }
}

#[cfg(unix)]
#[test]
fn real_processes_keep_every_promise_in_each_workload() {
    let (folder, list) = (tempfile::tempdir().unwrap(), typed(Path::new("."), "--list --json").1);
    let list = last_line(&list);
    let workloads = list["workloads"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    // A run mostly waits, so several share the machine. Odd seeds use TLS.
    let run = |(seed, workload)| {
        let args = format!("--engine processes --workload {workload} --seeds {seed} --json");
        let (status, out, err) = typed(folder.path(), &args);
        assert_eq!(status, 0, "{args}: {out}{err}");
        assert!(last_line(&out)["tasks"].as_u64() > Some(0), "{args}: {out}");
    };
    let runs: Vec<_> = workloads.filter(|it| *it != "steady").enumerate().collect();
    for some in runs.chunks(3) {
        std::thread::scope(|scope| some.iter().for_each(|it| _ = scope.spawn(|| run(*it))));
    }
}

#[cfg(unix)]
#[test]
fn a_planted_bug_is_caught_on_real_processes() {
    let folder = tempfile::tempdir().unwrap();
    let plan = r#"
        version = 1
        failure_timeout = "2s"
        nodes = [{ slots = 0 }, { slots = 1 }, { slots = 1 }]
        tasks = [{ work = "2s", failover = { remap = 1 } }]
        faults = [{ on = "started", after = "100ms", fault = { crash = "worker" } }]
    "#;
    std::fs::write(folder.path().join("kill.toml"), plan).unwrap();
    let replay = "--engine processes --replay kill.toml --json";
    let (status, out, _) = typed(folder.path(), replay);
    assert_eq!((status, &last_line(&out)["faults"]), (0, &json!(1)), "{out}");
    let (status, out, _) = typed(folder.path(), &format!("{replay} --plant retry-dropped"));
    assert_eq!((status, &last_line(&out)["promises"]), (1, &json!(["failover-succeeds"])), "{out}");
}
