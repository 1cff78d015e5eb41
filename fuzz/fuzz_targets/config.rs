//! Any text is a config or an error, as a file and as the value of any key.

#![no_main]

use tasklane_tcp::Config;

const KEYS: &[&str] =
    &["cluster", "failure_timeout", "labels", "max_payload", "peers", "resources", "slots", "tls"];

libfuzzer_sys::fuzz_target!(|input: (usize, &str)| {
    let (key, text) = (KEYS[input.0 % KEYS.len()], input.1);
    let files = [text.into(), format!("{key} = {text}"), format!("{key} = {text:?}")];
    let mut set = Config::default();
    let set = set.set(key, text).map(|()| set);
    for config in files.iter().map(|file| file.parse()).chain([set]).flatten() {
        drop(config.apply(tasklane::Node::builder()));
    }
});
