//! Prints the public items in the rustdoc JSON that its argument names. `.ci/api` runs it.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let json = std::env::args_os().nth(1).ok_or("usage: list-api RUSTDOC_JSON")?;
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    // Losing `Send` or `Sync` breaks users. The other auto traits would only lengthen the list.
    let is_noise = |line: &String| {
        ["::Freeze for", "::UnsafeUnpin for", "UnwindSafe for"].iter().any(|it| line.contains(it))
    };
    api.items().map(ToString::to_string).filter(|it| !is_noise(it)).for_each(|it| println!("{it}"));
    Ok(())
}
