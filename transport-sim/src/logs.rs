//! What users' code says while a test runs: its `tracing` events, and panics that it survives.
//!
//! Lines wait in a buffer of the thread, since code may log while the harness is locked.

use crate::History;
use crate::history::{Line, LineKind};
use std::cell::RefCell;
use std::fmt;
use std::sync::LazyLock;
use tokio::runtime::{Handle, Id};
use tracing::field::Field;
use tracing::span::{self, Attributes};
use tracing::{Dispatch, Event, Level, Metadata};
use tracing_subscriber::Registry;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::fmt::format::{DefaultFields, FormatFields, Writer};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

const MAX_CHARS: usize = 400;
/// Past this many in one run, or between two flushes, only panics are kept.
const MAX_LINES: usize = 100_000;

#[derive(Default)]
struct Buffer {
    lines: Vec<Line>,
    count: usize,
    /// Each node's runtimes, latest last. Whatever a node spawns runs on one of them.
    runtimes: Vec<(Id, usize)>,
}

thread_local!(static BUFFER: RefCell<Option<Buffer>> = const { RefCell::new(None) });

/// Collects the lines of `run`.
pub(crate) fn capture<T>(run: impl FnOnce() -> T) -> T {
    // While there is only one subscriber, `tracing` has a callsite that another thread reaches first
    // switched off for all. So there are two.
    static SUBSCRIBERS: LazyLock<[Dispatch; 2]> = LazyLock::new(|| {
        [(); 2].map(|()| Dispatch::new(Registry::default().with(filter_fn(is_kept)).with(Lines)))
    });
    BUFFER.set(Some(Buffer::default()));
    let result = tracing::dispatcher::with_default(&SUBSCRIBERS[0], run);
    BUFFER.set(None);
    result
}

fn with_buffer(change: impl FnOnce(&mut Buffer)) {
    BUFFER.with_borrow_mut(|buffer| buffer.as_mut().map(change));
}

/// Says that the present runtime is a node's.
pub(crate) fn claim_runtime(node: usize) {
    with_buffer(|buffer| buffer.runtimes.push((Handle::current().id(), node)));
}

fn push(node: Option<usize>, kind: LineKind, task: Option<String>, text: String) {
    with_buffer(|buffer| {
        let runtime = Handle::try_current().ok().map(|handle| handle.id());
        let current = buffer.runtimes.iter().rfind(|(id, _)| Some(*id) == runtime);
        let Some(node) = node.or(current.map(|(_, node)| *node)) else { return };
        buffer.count += 1;
        if buffer.count <= MAX_LINES || (kind == LineKind::Panic && buffer.count < 2 * MAX_LINES) {
            buffer.lines.push(Line { node, kind, task, text });
        }
    });
}

fn shortened(mut text: String) -> String {
    if let Some((end, _)) = text.char_indices().nth(MAX_CHARS) {
        text.replace_range(end.., "…");
    }
    text
}

/// Adds a line of the simulator's own.
pub(crate) fn note(node: usize, text: String) {
    push(Some(node), LineKind::Note, None, shortened(text));
}

pub(crate) fn note_panic(text: String) {
    push(None, LineKind::Panic, None, text);
}

/// Takes back the latest line if it is this panic, which is reported in another way.
pub(crate) fn forget_panic(text: &str) {
    with_buffer(|it| _ = it.lines.pop_if(|it| it.kind == LineKind::Panic && it.text == text));
}

pub(crate) fn flush(history: &mut History) {
    with_buffer(|buffer| {
        if !buffer.lines.is_empty() {
            buffer.lines.drain(..).for_each(|line| history.add_line(line));
        }
    });
}

/// The dead are silent, whatever their destructors say.
pub(crate) fn discard() {
    with_buffer(|buffer| buffer.lines.clear());
}

/// Tasklane's own events only repeat the history, but its span tells which task logs.
fn is_kept(it: &Metadata<'_>) -> bool {
    let is_of = |name: &str| it.target().split("::").next() == Some(name);
    match it.is_span() {
        true => is_of("tasklane") && it.name() == "attempt",
        false => *it.level() <= Level::DEBUG && !is_of("tasklane") && !is_of("turmoil"),
    }
}

struct Lines;

/// The id of an attempt's task, as text.
struct TaskOfSpan(String);

impl<S> Layer<S> for Lines
where
    S: tracing::Subscriber + for<'a> tracing_subscriber::registry::LookupSpan<'a>,
{
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &span::Id, cx: Context<'_, S>) {
        attributes.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            if let Some(span) = cx.span(id).filter(|_| field.name() == "task") {
                span.extensions_mut().replace(TaskOfSpan(format!("{value:?}")));
            }
        });
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let span = cx.event_span(event);
        let task = span.and_then(|it| Some(it.extensions().get::<TaskOfSpan>()?.0.clone()));
        let mut text = String::new();
        // A `Debug` that fails leaves what it has written.
        let _ = DefaultFields::new().format_fields(Writer::new(&mut text), event);
        push(None, LineKind::Event(*event.metadata().level()), task, shortened(text));
    }
}
