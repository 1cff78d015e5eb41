//! Waits that fail the test, naming their line, rather than hang.

use std::panic::Location;
use std::time::Duration;

const TIME_LIMIT: Duration = Duration::from_secs(45);

pub trait Soon: Future + Sized {
    #[track_caller]
    fn soon(self) -> impl Future<Output = Self::Output> {
        let line = Location::caller();
        async move {
            let output = tokio::time::timeout(TIME_LIMIT, self).await;
            output.unwrap_or_else(|_| panic!("the wait at {line} did not end"))
        }
    }
}

impl<F: Future> Soon for F {}

/// For what gives no event to wait on, such as a node's counters.
#[track_caller]
pub fn until(mut holds: impl FnMut() -> bool) -> impl Future<Output = ()> {
    let polling = async move {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    polling.soon()
}
