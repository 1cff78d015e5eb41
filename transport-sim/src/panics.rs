//! Panics inside a simulation are findings. They are caught, and kept off the terminal.

use crate::logs;
use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use tasklane_core::internals::panic_message;

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: RefCell<String> = const { RefCell::new(String::new()) };
}

/// Runs `code`. A panic gives its message and place; shrinking would print hundreds of them.
///
/// One that something within `code` catches, as a slot or tokio does, is noted in the run's log.
pub(crate) fn catch<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let others = panic::take_hook();
        panic::set_hook(Box::new(move |info| match (CATCHING.get(), info.location()) {
            (true, Some(place)) => {
                PLACE.set(format!(" (at {place})"));
                logs::note_panic(format!("{} (at {place})", panic_message(info.payload())));
            }
            _ => others(info),
        }));
    });
    let outer = CATCHING.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(code));
    CATCHING.set(outer);
    let described = result.map_err(|panic| panic_message(&*panic) + &PLACE.take());
    described.inspect_err(|panic| logs::forget_panic(panic))
}
