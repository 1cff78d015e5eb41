//! The types of a config's values, each as it is written in a file and in the environment.

use bytesize::ByteSize;
use serde::{Deserialize, Deserializer, de::Error};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// A value as an environment variable or a flag gives it.
pub(super) trait FromText: Sized {
    fn from_text(text: &str) -> Result<Self, String>;
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub(super) struct Span(#[serde(deserialize_with = "duration")] pub Duration);

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    humantime_serde::deserialize(deserializer)
        .map_err(|_| D::Error::custom(r#"expected a duration such as "5s" or "200ms""#))
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(transparent)]
pub(super) struct Size(ByteSize);

impl Size {
    pub fn bytes(&self) -> usize {
        self.0.0.try_into().unwrap_or(usize::MAX)
    }
}

fn items(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

macro_rules! from_text {
    ($($kind:ty, $wanted:literal, |$text:ident| $parse:expr;)*) => {$(
        impl FromText for $kind {
            fn from_text($text: &str) -> Result<Self, String> {
                $parse.ok_or_else(|| format!("{:?} is not {}", $text, $wanted))
            }
        }
    )*};
}

from_text! {
    String, "text", |text| Some(text.into());
    PathBuf, "a path", |text| Some(text.into());
    usize, "a whole number", |text| text.parse().ok();
    u32, "a whole number", |text| text.parse().ok();
    bool, "true or false", |text| match &*text.to_ascii_lowercase() {
        "true" | "1" => Some(true),
        "false" | "0" => Some(false),
        _ => None,
    };
    Span, "a duration such as 5s or 200ms", |text| humantime::parse_duration(text).ok().map(Span);
    Size, "a size such as 64MiB", |text| text.parse().ok().map(Size);
    Vec<String>, "a list", |text| Some(items(text).map(String::from).collect());
    BTreeMap<String, String>, "a list such as gpu=yes,tier=2", |text| items(text)
        .map(|item| item.split_once('=').map(|(key, value)| (key.trim().into(), value.trim().into())))
        .collect::<Option<_>>();
    BTreeMap<String, u32>, "a list such as gpu=2,memory_gb=16", |text| items(text)
        .map(|item| {
            let (name, units) = item.split_once('=')?;
            Some((name.trim().into(), units.trim().parse().ok()?))
        })
        .collect::<Option<_>>();
}
