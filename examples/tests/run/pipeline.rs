//! The `pipeline` example.

use crate::support::{example, figure, stderr};
use std::collections::BTreeSet;
use std::io::BufRead;
use std::process::Output;

fn plain_loop(texts: &[Vec<u8>]) -> Vec<u8> {
    let lines = texts.iter().flat_map(|text| BufRead::split(&text[..], b'\n')).map(Result::unwrap);
    BTreeSet::from_iter(lines).into_iter().flat_map(|line| [line, vec![b'\n']].concat()).collect()
}

fn pipeline(texts: &[Vec<u8>], args: &str) -> Output {
    let input = tempfile::tempdir().unwrap();
    for (name, text) in texts.iter().enumerate() {
        std::fs::write(input.path().join(format!("é {name}")), text).unwrap();
    }
    example("pipeline").current_dir(&input).args(args.split(' ')).output().unwrap()
}

#[test]
fn the_lines_are_those_of_a_plain_loop_though_workers_are_killed() {
    let line = |number: u32| format!("line {}\n", number * 7919 % 50_021);
    let text = |file: u32| (0..9000).map(|it| line(file * 9000 + it)).collect::<String>().into();
    let texts: Vec<_> = (0..8).map(text).collect();
    let output = pipeline(&texts, "--nodes 3 --slots 4 --kill 2 .");
    assert!(output.stdout == plain_loop(&texts), "{}", stderr(&output));
    assert_eq!(figure(&output, "workers killed"), 2);
    assert!(figure(&output, "retries in all") > 0);
}

#[test]
fn untidy_files_give_what_a_plain_loop_gives() {
    let texts = [&b""[..], b"no line end", b"crlf\r\n\n\r\nno line end\n", b"\xff\xfe\na\x01\na\n"];
    for texts in [&texts[..], &texts[..1], &[]] {
        let texts: Vec<_> = texts.iter().map(|text| text.to_vec()).collect();
        let output = pipeline(&texts, "--nodes 2 .");
        assert!(
            output.status.success() && output.stdout == plain_loop(&texts),
            "{}",
            stderr(&output)
        );
    }
}
