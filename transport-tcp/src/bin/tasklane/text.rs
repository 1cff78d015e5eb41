//! Output that is safe for a terminal, whatever the nodes have said.

pub use tasklane::operator::in_words as duration;
use tasklane::operator::{Peer, Survey};

/// Control characters, and those that reorder the text around them.
fn is_unsafe(letter: char) -> bool {
    letter.is_control() || matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escaped(text: &str, escape: impl Fn(char) -> String) -> String {
    text.chars().map(|it| if is_unsafe(it) { escape(it) } else { it.into() }).collect()
}

pub fn plain(text: &str) -> String {
    escaped(text, |letter| letter.escape_default().collect())
}

/// JSON itself escapes only the first 32 of them.
pub fn json(value: &serde_json::Value) -> String {
    escaped(&value.to_string(), |letter| format!("\\u{:04x}", u32::from(letter)))
}

pub fn table<'a>(
    header: impl IntoIterator<Item = &'a str>,
    rows: impl Iterator<Item = impl IntoIterator<Item = String>>,
) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).set_header(Vec::from_iter(header));
    table.add_rows(rows.map(|row| Vec::from_iter(row.into_iter().map(|cell| plain(&cell)))));
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    table.trim_fmt() + "\n"
}

/// The nodes that did not answer, as lines and as JSON.
pub fn silences(survey: &Survey) -> (String, serde_json::Value) {
    let line = |(peer, why): &(Peer, String)| {
        plain(&format!("{} did not answer: {why}", peer.name)) + "\n"
    };
    let json = |(peer, why): &(Peer, String)| {
        serde_json::json!({
            "name": peer.name, "id": peer.id.to_string(), "address": peer.address, "problem": why,
        })
    };
    (survey.silent.values().map(line).collect(), survey.silent.values().map(json).collect())
}

/// A line for each field that has a value.
pub fn fields<'a>(all: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    all.into_iter()
        .filter_map(|(name, value)| Some(format!("{name:<13}{}\n", plain(&value?))))
        .collect()
}

/// The start of a text, for a table.
pub fn brief(text: &str) -> String {
    match text.char_indices().nth(100) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.into(),
    }
}
