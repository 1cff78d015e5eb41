//! A user's own `main` on mortal nodes.

use crate::kit::Count;
use crate::support::ms;
use std::error::Error;
use std::sync::Mutex;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, UNIX_EPOCH};
use tasklane::Node;
use tasklane_sim::{
    CallError, Clients, Fault, FaultKind, FaultPlan, Faults, History, Host, Sim, When, Who,
};
use tokio::time::{Instant, sleep};

type Ended = Result<(), Box<dyn Error>>;
const N1: Who = Who::Node(1);

/// What services have written down, each with the tenths of a second on its writer's wall clock.
#[derive(Default)]
struct Diary(Mutex<Vec<(&'static str, i64)>>);

fn write(node: &Node, host: &Host, what: &'static str) {
    let tenths = host.clock().now().duration_since(UNIX_EPOCH).unwrap().as_millis() / 100;
    node.state::<Diary>().unwrap().0.lock().unwrap().push((what, tenths as i64));
}

/// When `what` was written, in tenths of a second after the first entry.
fn times(history: &History, what: &str) -> Vec<i64> {
    let diary = history.world::<Diary>().0.lock().unwrap();
    diary.iter().filter(|it| it.0 == what).map(|it| it.1 - diary[0].1).collect()
}

/// One replica, and one fault at 1.25 s.
fn one<F: Future<Output = Ended> + 'static>(
    main: impl Fn(Node, Host) -> F + 'static,
    fault: Fault,
) -> Sim {
    Sim::new()
        .world(Diary::default)
        .world(AtomicU32::default)
        .service(1, |node| node.register::<Count>(), main)
        .faults(FaultPlan::new().on(When::at(ms(1250)), fault))
}

async fn five_seconds(_: Clients) -> Ended {
    sleep(ms(5200)).await;
    Ok(())
}

/// Spawns a loop that writes once a second, and holds something with a destructor.
async fn ticker(node: Node, host: Host) -> Ended {
    struct Guard(Node, Host);
    impl Drop for Guard {
        fn drop(&mut self) {
            write(&self.0, &self.1, "dropped");
        }
    }
    write(&node, &host, if host.restarts() == 0 { "started" } else { "restarted" });
    let guard = Guard(node, host.clone());
    tokio::spawn(async move {
        loop {
            sleep(ms(1000)).await;
            write(&guard.0, &guard.1, "tick");
        }
    });
    host.shutdown().await;
    Ok(())
}

#[test]
fn what_main_spawns_pauses_with_its_node_while_time_passes() {
    one(ticker, Fault::pause(N1).lasting(ms(2250)))
        .check("ticks", |history| assert_eq!(times(history, "tick"), [10, 35, 45]))
        .run_clients(five_seconds);
}

#[test]
fn a_crash_runs_no_destructor_and_main_runs_again() {
    one(ticker, Fault::crash(N1).lasting(ms(1150)))
        .check("ticks", |history| {
            let [restart] = times(history, "restarted")[..] else { panic!("it restarts once") };
            assert!((24..28).contains(&restart));
            assert_eq!(times(history, "tick"), [10, restart + 10, restart + 20]);
            assert!(matches!(times(history, "dropped")[..], [at] if at >= 52));
        })
        .run_clients(five_seconds);
}

#[test]
fn the_wall_clock_steps_and_drifts_and_timers_do_not() {
    for (fault, ticks) in [
        (Fault::clock_ahead(N1, ms(60_000)).lasting(ms(2000)), [10, 620, 630, 40, 50]),
        (Fault::clock_behind(N1, ms(60_000)), [10, -580, -570, -560, -550]),
        (Fault::drift(N1, 40), [10, 23, 37, 51, 65]),
    ] {
        let is_close = move |history: &History| {
            assert!(
                times(history, "tick").iter().zip(ticks).all(|(it, due)| it.abs_diff(due) <= 1)
            );
            assert_eq!(times(history, "tick").len(), 5);
        };
        one(ticker, fault).check("ticks", is_close).run_clients(five_seconds);
    }
}

/// Each request is a task of that many milliseconds.
async fn server(node: Node, host: Host) -> Ended {
    let handle = async |millis: u64| {
        tracing::warn!(millis, "a <b>request</b>\nhas come");
        node.submit(Count(millis)).await.is_ok()
    };
    host.serve(handle, host.shutdown()).await;
    node.leave(ms(30_000)).await;
    Ok(())
}

#[test]
fn an_open_request_ends_as_its_replicas_fault_would_have_it() {
    use CallError::*;
    let n0 = Who::Node(0);
    for (fault, open, next) in [
        (Fault::crash(N1), Err(Reset), Err(Refused)),
        (Fault::power_loss(N1), Err(TimedOut), Err(TimedOut)),
        (Fault::power_loss(N1).lasting(ms(3000)), Err(Reset), Ok(true)),
        (Fault::restart(N1), Err(Reset), Ok(true)),
        (Fault::reset(n0, N1), Err(Reset), Ok(true)),
        (Fault::cut(N1, n0).lasting(ms(60_000)), Err(TimedOut), Err(TimedOut)),
        (Fault::pause(N1).lasting(ms(3000)), Ok(true), Ok(true)),
        (Fault::leave(N1, ms(5000)), Ok(true), Err(Refused)),
        (Fault::leave(N1, ms(5000)).lasting(ms(1)), Ok(true), Ok(true)),
        (Fault::leave(N1, ms(100)), Err(Reset), Err(Refused)),
    ] {
        one(server, fault.clone()).seeds(0..3).run_clients(move |clients| {
            let (clients, fault) = (clients.timeout(ms(10_000)), fault.clone());
            async move {
                assert_eq!(clients.call(1, 2000u64).await, open, "{fault}");
                sleep(ms(2000)).await;
                assert_eq!(clients.call(1, 1u64).await, next, "{fault}");
                Ok(())
            }
        });
    }
}

#[test]
fn a_client_that_hangs_up_cancels_its_request() {
    one(server, Fault::blip(N1))
        .check("cancelled", |history| {
            assert_eq!(history.tasks()[0].cause(), Some(&tasklane::Cause::Cancelled))
        })
        .run_clients(|clients| async move {
            let began = Instant::now();
            let answer = clients.timeout(ms(5000)).call::<_, bool>(1, 60_000u64).await;
            assert_eq!((answer, began.elapsed()), (Err(CallError::TimedOut), ms(5000)));
            Ok(())
        });
}

#[test]
fn a_service_that_does_not_listen_for_the_signal_dies_of_it() {
    one(|_, _| std::future::pending(), Fault::leave(N1, ms(30_000)))
        .check("killed at once", |history| {
            let life = history.lives().iter().find(|life| life.node == 1).unwrap();
            assert!(!life.left && life.ended < Some(ms(1300)));
        })
        .run_clients(five_seconds);
}

#[test]
fn an_error_of_main_and_a_panic_in_what_it_spawns_fail_the_test() {
    let erring = one(async |_, _| Err("no config".into()), Fault::blip(N1));
    assert_eq!(
        erring.try_run_clients(five_seconds).unwrap_err().violation().promise,
        "the service"
    );
    let spawning = async |_, host: Host| {
        tokio::spawn(async { panic!("in the background") });
        host.shutdown().await;
        Ok(())
    };
    let failure = one(spawning, Fault::blip(N1)).try_run_clients(five_seconds).unwrap_err();
    assert_eq!(failure.violation().promise, "no-panic");
}

#[test]
fn a_service_that_hangs_as_it_shuts_down_fails_the_test_unless_that_is_allowed() {
    let hanging = async |_, host: Host| {
        host.shutdown().await;
        std::future::pending().await
    };
    let failure = one(hanging, Fault::blip(N1)).try_run_clients(five_seconds).unwrap_err();
    assert_eq!(failure.violation().promise, "service-exits");
    one(hanging, Fault::blip(N1)).allow_hung_shutdown().run_clients(five_seconds);
}

#[test]
fn a_handler_that_panics_resets_its_own_call_and_no_other() {
    let main = async |_, host: Host| {
        host.serve(async |divisor: u32| 6 / divisor, host.shutdown()).await;
        Ok(())
    };
    let test = |clients: Clients| async move {
        sleep(ms(5000)).await;
        assert_eq!(clients.call::<_, u32>(1, 0u32).await, Err(CallError::Reset));
        assert_eq!(clients.call(1, 2u32).await, Ok(3u32));
        Ok(())
    };
    let failure = one(main, Fault::blip(N1)).try_run_clients(test).unwrap_err();
    assert_eq!(failure.violation().promise, "no-panic");
    assert_eq!(one(main, Fault::blip(N1)).allow_panic("by zero").run_clients(test).answers, 1);
}

#[test]
fn a_long_story_keeps_what_was_logged_around_its_fault() {
    let chatty = async |_, host: Host| {
        for line in 0..500 {
            tracing::info!(line, restarts = host.restarts());
            sleep(ms(10)).await;
        }
        Ok(())
    };
    let sim = one(chatty, Fault::restart(N1))
        .check("never restarted", |history| assert!(!history.logged("restarts=1")));
    let story = sim.try_run_clients(five_seconds).unwrap_err().to_string();
    assert!(story.contains("line=0 restarts=1") && !story.contains("line=200 "), "{story}");
}

#[test]
fn logs_and_calls_are_in_the_story_and_the_timeline_as_text() {
    let failure = one(server, Fault::blip(N1)).try_run_clients(|clients| async move {
        sleep(ms(100)).await;
        clients.call::<_, bool>(1, 7u64).await?;
        Err("enough".into())
    });
    let (story, page) =
        failure.map(drop).map_err(|it| (it.to_string(), it.timeline())).unwrap_err();
    let logged = story.lines().find(|line| line.contains("WARN")).expect(&story);
    let [time, node, words] = logged.trim().splitn(3, "  ").map(str::trim).collect::<Vec<_>>()[..]
    else {
        panic!("{logged}")
    };
    assert!(time.starts_with("0.1") && node == "n1", "{logged}");
    assert_eq!(words, "WARN a <b>request</b> has come millis=7");
    assert!(story.contains("calls n1: 7") && story.contains("hears from n1: true"), "{story}");
    assert!(page.contains(r#"<div class="line""#) && !page.contains("<b>request"));
}

/// Each replica takes a lease by its wall clock, and writes while that says that it has it.
#[test]
fn a_lease_that_trusts_wall_clocks_is_broken_by_a_skew() {
    #[derive(Default)]
    struct Lease(Mutex<(Option<std::time::SystemTime>, Option<usize>)>);
    let main = async |node: Node, host: Host| {
        let lease = &node.state::<Lease>()?.0;
        loop {
            let now = host.clock().now();
            if lease.lock().unwrap().0.is_none_or(|until| until < now) {
                *lease.lock().unwrap() = (Some(now + Duration::from_secs(2)), Some(host.number()));
                sleep(ms(1000)).await;
                assert_eq!(lease.lock().unwrap().1, Some(host.number()), "two had the lease");
            }
            sleep(ms(100)).await;
        }
    };
    let sim =
        |faults| Sim::new().world(Lease::default).service(2, |node| node, main).faults(faults);
    let unpaused = sim(Faults::all().without(FaultKind::Pause)).seeds(0..500);
    let failure = unpaused.try_run_clients(five_seconds).unwrap_err();
    assert!(failure.plan().faults().any(|fault| fault.kind() == FaultKind::Skew), "{failure}");
    let spared = Faults::all().without(FaultKind::Pause).without(FaultKind::Skew);
    sim(spared).seeds(0..20).run_clients(five_seconds);
}

#[test]
fn services_keep_every_promise_and_repeat_exactly_under_all_faults() {
    let sim =
        Sim::new().world(AtomicU32::default).service(3, |node| node.register::<Count>(), server);
    let checked = tasklane_sim::Policies::new().try_check_on(
        sim.faults(Faults::all()).seeds(0..40),
        |node| async move {
            futures_util::future::join_all((0..20).map(|_| node.submit(Count(400)))).await;
            Ok(())
        },
    );
    assert!(checked.unwrap().faults > 40);
}
