//! Waiting for shared state to change.

use tokio::sync::Notify;

/// Waits until `test` finds something. It asks again whenever `changed` notifies its waiters.
pub(crate) async fn until<T>(changed: &Notify, mut test: impl FnMut() -> Option<T>) -> T {
    loop {
        // Made before the test, it misses no change that comes after.
        let change = changed.notified();
        if let Some(found) = test() {
            return found;
        }
        change.await;
    }
}
