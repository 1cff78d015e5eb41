//! Plans as people save, edit and mistype them.

#[path = "../../../fuzz/fuzz_targets/plan/check.rs"]
mod fuzz;

use tasklane::Rng;
use tasklane_sim::{Engine, FaultPlan, Simulator, Workload};

#[test]
fn every_generated_plan_reads_back_as_it_was_written() {
    for (workload, seed) in Workload::ALL.iter().flat_map(|it| (0..50).map(move |seed| (it, seed)))
    {
        for plan in [workload.plan(seed), workload.plan(u64::MAX - seed)] {
            assert_eq!(plan.to_string().parse::<FaultPlan>().as_ref(), Ok(&plan), "{plan}");
        }
    }
}

#[test]
fn line_ends_a_byte_order_mark_case_and_blank_lines_change_nothing() {
    let plan = Workload::Mixed.plan(3);
    let text = plan.to_string();
    let variants = [
        text.replace('\n', "\r\n"),
        text.replace('\n', "\r"),
        format!("\u{feff}{text}"),
        text.to_uppercase(),
        text.replace('\n', "  \n\n"),
        text.trim_end().into(),
    ];
    variants
        .iter()
        .for_each(|text| assert_eq!(text.parse::<FaultPlan>().as_ref(), Ok(&plan), "{text:?}"));
}

#[test]
fn a_malformed_plan_names_its_line_and_field() {
    let cases: [(&str, &[&str]); 9] = [
        (r#"faults = [{ fault = { explode = "n1" } }]"#, &["explode", "`crash`", "`partition`"]),
        (r#"faults = [{ fault = { crash = "n7" } }]"#, &["`fault`", "n7", "n1"]),
        (r#"faults = [{ fault = { crash = "worker" } }]"#, &["`worker`", "`on`"]),
        (r#"faults = [{ after = "soon", fault = { crash = "n1" } }]"#, &["after", "duration"]),
        (r#"tasks = [{ cuont = 3 }]"#, &["`cuont`", "`count`"]),
        (r#"tasks = [{ count = -1 }]"#, &["count", "-1"]),
        (r#"tasks = [{ owner = "n2" }]"#, &["`owner`"]),
        (r#"tasks = [{ ends = "hang" }]"#, &["`ends`", "`timeout`"]),
        (r#"failure_timeout = "0s""#, &["`failure_timeout`"]),
    ];
    for (line, words) in cases {
        let text = format!("version = 1\nnodes = [{{ slots = 1 }}, {{ slots = 1 }}]\n{line}\n");
        let error = text.parse::<FaultPlan>().unwrap_err().to_string();
        assert!(
            error.contains("line 3") && words.iter().all(|word| error.contains(word)),
            "{error}"
        );
    }
}

#[test]
fn a_missing_or_later_version_is_named() {
    assert!("".parse::<FaultPlan>().unwrap_err().to_string().contains("`version`"));
    let error = "version = 2\nnew_field = 1".parse::<FaultPlan>().unwrap_err().to_string();
    assert_eq!(error, "`version` is 2, and this build reads version 1");
}

#[test]
fn no_edit_panics_the_parser_and_what_parses_reads_back() {
    let parsed = (0..2000).filter(|seed| {
        let mut rng = Rng::new(*seed);
        let input: Vec<_> = (0..6 + rng.below(16)).map(|_| rng.below(256) as u8).collect();
        fuzz::plan(&input)
    });
    let parsed = parsed.count();
    assert!((100..1900).contains(&parsed), "{parsed} of the edited plans parsed");
}

#[test]
fn plans_that_once_changed_on_being_saved_read_back() {
    let cases = [
        r#"failure_timeout = "1s""#,
        "failure_timeout = \"10ms\"\nnodes = [{ slots = 1 }]",
        r#"faults = [{ on = "placed", task = "\u0041", fault = { crash = "n1" } }]"#,
    ];
    for case in cases {
        assert!(fuzz::reads_back(&format!("version = 1\n{case}")), "{case}");
    }
}

#[test]
fn a_time_that_overflows_is_named() {
    let cases = [
        ("latency", "latency = TIME"),
        ("work", "tasks = [{ work = TIME }]"),
        ("grace", r#"faults = [{ fault = { leave = { node = "n0", grace = TIME } } }]"#),
    ];
    for time in ["18446744073709551615s 1000ms", "0.5s18446744073709551615s500000µs"] {
        for (field, line) in cases {
            let text = format!("version = 1\n{}", line.replace("TIME", &format!("\"{time}\"")));
            let error = text.parse::<FaultPlan>().unwrap_err().to_string();
            assert_eq!(error, format!("line 2: `{field}` is above a day"));
        }
    }
}

#[test]
fn a_plan_that_is_built_in_code_is_the_one_that_its_text_gives() {
    use tasklane_sim::{Fault, When, Who};
    let when = When::step_finished(tasklane::mapreduce::Phase::Map, 2);
    let built = FaultPlan::new().on(when, Fault::full_disk(Who::Worker));
    let step = r#"{ on = "finished", nth = 2, task = "map", fault = { full-disk = "worker" } }"#;
    assert_eq!(format!("version = 1\nfaults = [{step}]").parse(), Ok(built));
    assert_eq!(Workload::Mixed.plan_for(0, Some(7)).node_count(), 7);
}

#[test]
fn a_no_break_space_is_named() {
    let error = "version =\u{a0}1".parse::<FaultPlan>().unwrap_err().to_string();
    assert!(error.contains("line 1") && error.contains("U+00A0"), "{error}");
}

#[test]
fn a_rate_holds_on_both_engines_though_it_fits_no_tick() {
    for engine in [Engine::Core, Engine::Turmoil] {
        for (count, every) in [(1001, "1ms"), (41, "25ms")] {
            let tasks = format!("tasks = [{{ count = {count}, every = {every:?} }}]");
            let plan = format!("version = 1\nnodes = [{{ slots = 1 }}]\n{tasks}").parse().unwrap();
            let history = Simulator::new(engine).run(&plan).unwrap().history;
            let [first, .., last] = history.tasks() else { panic!("{history}") };
            let span = (last.submitted - first.submitted).as_millis();
            assert!((990..=1010).contains(&span), "{span} ms on {engine}, for {tasks}");
        }
    }
}
