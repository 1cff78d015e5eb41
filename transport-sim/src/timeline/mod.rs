//! A history as one HTML page: a lane for each node, and a bar for each attempt.

use crate::history::story::exit_in_words;
use crate::{AttemptRecord, History, TaskRecord, Violation, Who};
use html_escape::encode_quoted_attribute as text;
use std::fmt::{self, Write};
use std::time::Duration;
use tasklane_core::internals::Exit;

/// A browser slows down beyond this many bars. Those of the task concerned, then the latest, stay.
const MAX_BARS: usize = 5000;
/// The same for each node's logged lines, of which the latest stay.
const MAX_LINES: usize = 1000;
const ROW_HEIGHT: usize = 20;

struct Page<'a> {
    history: &'a History,
    violation: Option<&'a Violation>,
    /// The time at the right edge.
    span: Duration,
}

type Bar<'a> = (&'a TaskRecord, &'a AttemptRecord);

impl History {
    /// One HTML page that needs no other file: a lane for each node with its faults and attempts,
    /// the violation if there is one, and the story of the task concerned.
    pub fn timeline(&self, violation: Option<&Violation>) -> String {
        let resolutions = self.tasks.iter().map(|task| task.resolved.unwrap_or(self.now));
        let faults = self.faults.iter().map(|fault| fault.began);
        let last =
            violation.map(|it| it.at).or(resolutions.chain(faults).chain(self.test_ended).max());
        let span = last.unwrap_or_default().max(Duration::from_micros(100)).mul_f64(1.04);
        Page { history: self, violation, span }.to_string()
    }
}

impl Page<'_> {
    fn percent(&self, time: Duration) -> f64 {
        100.0 * time.min(self.span).div_duration_f64(self.span)
    }

    /// Writes a box between two times. Its label and its tooltip may be anyone's text.
    fn place(
        &self,
        f: &mut impl Write,
        class: &str,
        (row, from, to): (usize, Duration, Duration),
        (label, tip): (&str, &str),
    ) -> fmt::Result {
        let (left, top) = (self.percent(from), row * ROW_HEIGHT);
        let width = (self.percent(to) - left).max(0.0);
        writeln!(
            f,
            r#"<div class="{class}" style="left:{left:.4}%;width:{width:.4}%;top:{top}px" title="{}">{}</div>"#,
            text(tip),
            text(label)
        )
    }

    fn is_culprit(&self, task: &TaskRecord) -> bool {
        self.violation.is_some_and(|it| it.task == Some(task.id))
    }

    /// When an attempt was last on its node.
    fn end(&self, (task, attempt): Bar<'_>) -> Duration {
        let given_up = attempt.settled.or(task.resolved).filter(|_| attempt.pulled.is_none());
        let death = self.history.lives[attempt.life].ended;
        attempt.exited.or(given_up).or(death).unwrap_or(self.history.now).max(attempt.placed)
    }

    fn bar(&self, f: &mut impl Write, row: usize, bar @ (task, attempt): Bar<'_>) -> fmt::Result {
        let (end, died) = (self.end(bar), self.history.lives[attempt.life].ended.is_some());
        let (class, fate) = match &attempt.exit {
            Some(exit @ Exit::Value(_)) => ("value", exit_in_words(exit)),
            Some(exit @ Exit::Stopped) => ("stopped", exit_in_words(exit)),
            Some(exit) => ("error", exit_in_words(exit)),
            None if attempt.pulled.is_none() => ("", "never started".into()),
            None if died => ("lost", "its node died".into()),
            None => ("stopped", "still running".into()),
        };
        let mut tip = format!("{}: {fate}", self.history.attempt_name(attempt.id));
        if let Some(cause) = &attempt.failure {
            write!(tip, "\nits owner found: {cause}")?;
        }
        let began = attempt.pulled.unwrap_or(end);
        self.place(f, "waits", (row, attempt.placed, began), ("", &tip))?;
        if attempt.pulled.is_none() {
            return Ok(());
        }
        let label = format!("{} #{}", self.history.task_name(task.id), attempt.id.number());
        let class = format!("run {class}{}", if self.is_culprit(task) { " culprit" } else { "" });
        write!(tip, "\n{began:.3?} to {end:.3?}")?;
        self.place(f, &class, (row, began, end), (&label, &tip))
    }

    fn lane(&self, f: &mut impl Write, node: usize, bars: &[Bar<'_>]) -> fmt::Result {
        let (history, mut boxes) = (self.history, String::new());
        let mut rows = Rows::default();
        for record in &history.faults {
            if record.fault.action.clone().targets().contains(&&mut Who::Node(node)) {
                let (words, end) = (record.fault.to_string(), record.ended.unwrap_or(self.span));
                // Its label may be longer than the fault is.
                let row = rows.take(record.began, end.max(record.began + self.span / 5));
                let tip = format!("{words}, at {:.3?}", record.began);
                self.place(&mut boxes, "fault", (row, record.began, end), (&words, &tip))?;
            }
        }
        let mut lines =
            history.lines().rev().filter(|(_, line)| line.node == node).take(MAX_LINES).peekable();
        let has_lines = lines.peek().is_some();
        for (at, line) in lines {
            self.place(
                &mut boxes,
                "line",
                (rows.0.len(), at, at),
                ("", &format!("{at:.3?}: {line}")),
            )?;
        }
        let (above, mut rows) = (rows.0.len() + usize::from(has_lines), Rows::default());
        for bar in bars.iter().filter(|(_, attempt)| history.lives[attempt.life].node == node) {
            let row = rows.take(bar.1.placed, self.end(*bar));
            self.bar(&mut boxes, above + row, *bar)?;
        }
        let height = (above + rows.0.len()).max(1) * ROW_HEIGHT;
        let lives = history.lives.iter().filter(|life| life.node == node);
        let name =
            lives.clone().next().map_or(Who::Node(node).to_string(), |it| it.member.to_string());
        writeln!(f, r#"<div class="lane"><b>{}</b><div style="height:{height}px">"#, text(&name))?;
        for life in lives {
            self.place(f, "life", (0, life.began, life.ended.unwrap_or(self.span)), ("", ""))?;
        }
        f.write_str(&boxes)?;
        if let Some(violation) = self.violation {
            let at = (0, violation.at, violation.at);
            self.place(f, "violation", at, ("", &violation.to_string()))?;
        }
        writeln!(f, "</div></div>")
    }

    fn axis(&self, f: &mut impl Write) -> fmt::Result {
        let steps = (0..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
        let step = steps.map(Duration::from_micros).find(|step| *step * 12 >= self.span);
        let step = step.unwrap_or(self.span);
        writeln!(f, r#"<div class="lane axis"><b></b><div>"#)?;
        for at in (0..).map(|count| step * count).take_while(|at| *at + step / 2 < self.span) {
            let label = if at.is_zero() { "0".into() } else { format!("{at:?}") };
            self.place(f, "tick", (0, at, at), (&label, ""))?;
        }
        writeln!(f, "</div></div>")
    }
}

/// The times until which a lane's rows are taken.
#[derive(Default)]
struct Rows(Vec<Duration>);

impl Rows {
    fn take(&mut self, from: Duration, to: Duration) -> usize {
        let row = self.0.iter().position(|taken| *taken <= from).unwrap_or(self.0.len());
        self.0.resize(self.0.len().max(row + 1), to);
        self.0[row] = to;
        row
    }
}

impl fmt::Display for Page<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let history = self.history;
        let attempts =
            history.tasks.iter().flat_map(|task| task.attempts.iter().map(move |it| (task, it)));
        let mut bars: Vec<_> = attempts.collect();
        bars.sort_by_key(|(task, attempt)| (self.is_culprit(task), attempt.placed));
        let left_out = bars.drain(..bars.len().saturating_sub(MAX_BARS)).count();
        bars.sort_by_key(|(_, attempt)| attempt.placed);

        let title = self.violation.map(|it| format!("{} is broken", it.promise));
        let title = title.as_deref().unwrap_or("Every promise was kept");
        let (title, style) = (text(title), include_str!("page.css"));
        writeln!(f, r#"<!doctype html><html lang="en"><meta charset="utf-8">"#)?;
        writeln!(f, "<title>{title}</title><style>{style}</style><h1>{title}</h1>")?;
        if let Some(Violation { at, message, .. }) = self.violation {
            writeln!(f, "<p>At {:.3}s: {}</p>", at.as_secs_f64(), text(message))?;
        }
        if left_out > 0 {
            writeln!(f, "<p>The earliest {left_out} attempts are left out.</p>")?;
        }
        f.write_str(include_str!("legend.html"))?;
        writeln!(f, r#"<div id="view"><div id="chart">"#)?;
        self.axis(f)?;
        let nodes = history.lives.iter().map(|life| life.node + 1).max().unwrap_or(0);
        (0..nodes).try_for_each(|node| self.lane(f, node, &bars))?;
        let task = self.violation.and_then(|it| it.task);
        let subject = task.map_or("the run".into(), |it| history.task_name(it));
        let story = history.story(task);
        writeln!(
            f,
            "</div></div><h2>The story of {}</h2><pre>{}</pre>",
            text(&subject),
            text(&story)
        )
    }
}
