//! Carries a task's place in an OpenTelemetry trace from its owner's span to those of its attempts.

#[cfg(feature = "opentelemetry")]
pub(crate) use enabled::{context_of, set_parent};

#[cfg(not(feature = "opentelemetry"))]
pub(crate) use disabled::{context_of, set_parent};

#[cfg(feature = "opentelemetry")]
mod enabled {
    use opentelemetry::trace::{SpanContext, SpanId, TraceContextExt, TraceFlags, TraceId};
    use tasklane_core::internals::TraceContext;
    use tracing::Span;
    use tracing_opentelemetry::OpenTelemetrySpanExt;

    /// The trace's id, the span's, the flags, and the `tracestate` unless that is too long.
    pub fn context_of(span: &Span) -> Option<TraceContext> {
        let context = span.context();
        let it = Some(context.span().span_context().clone()).filter(SpanContext::is_valid)?;
        let ids =
            [&it.trace_id().to_bytes()[..], &it.span_id().to_bytes(), &[it.trace_flags().to_u8()]]
                .concat();
        TraceContext::new([&ids, it.trace_state().header().as_bytes()].concat())
            .or_else(|| TraceContext::new(ids))
    }

    pub fn set_parent(span: &Span, parent: &TraceContext) {
        let read = || {
            let (trace, rest) = parent.bytes().split_first_chunk()?;
            let (id, rest) = rest.split_first_chunk()?;
            let (flags, state) = rest.split_first()?;
            let state = str::from_utf8(state).ok()?.parse().unwrap_or_default();
            let (trace, id) = (TraceId::from_bytes(*trace), SpanId::from_bytes(*id));
            Some(SpanContext::new(trace, id, TraceFlags::new(*flags), true, state))
        };
        if let Some(parent) = read() {
            // It fails if this process exports no traces.
            let _ = span.set_parent(opentelemetry::Context::new().with_remote_span_context(parent));
        }
    }
}

#[cfg(not(feature = "opentelemetry"))]
mod disabled {
    use tasklane_core::internals::TraceContext;
    use tracing::Span;

    pub fn context_of(_: &Span) -> Option<TraceContext> {
        None
    }

    pub fn set_parent(_: &Span, _: &TraceContext) {}
}
