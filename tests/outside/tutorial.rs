//! Follows `docs/tutorial.md` in one shell.
//!
//! A block of `sh` is run. A block of `text` has lines that the one before it prints; if they start with `error`, it
//! fails. Any other block is added to the file that its first line names.

use crate::packages;
use crate::scratch::{Scratch, blocks, variable};

const PAGE: &str = include_str!("../../docs/tutorial.md");

fn follow(scratch: &Scratch, page: &str, preamble: &str) {
    // With PyTorch there already, `pip` does not fetch it again.
    let mut script =
        format!("export PYTHONPATH={:?}\n{preamble}\n", variable("OPWRIGHT_PYTHON_PATH"));
    let (mut blocks, mut expected) = (blocks(page).peekable(), Vec::new());
    while let Some((language, text)) = blocks.next() {
        let printed =
            blocks.next_if(|(language, _)| *language == "text").map_or("", |(_, text)| text);
        expected.extend(printed.lines().map(str::trim));
        script += &match language {
            "sh" if printed.starts_with("error") => format!("if {text}then exit 1; fi\n"),
            "sh" => text.to_owned(),
            _ => {
                let (file, text) = text.split_once(' ').unwrap().1.split_once('\n').unwrap();
                format!("mkdir -p $(dirname {file}); cat >> {file} <<'END'\n\n{text}END\n")
            }
        };
    }
    let printed = scratch.succeed(&script);
    expected.retain(|line| !printed.contains(line));
    assert!(expected.is_empty(), "{expected:#?} are not in:\n{printed}");
}

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL and OPWRIGHT_PYTHON_PATH, and builds for minutes"]
fn works_from_a_git_url() {
    follow(&Scratch::new(), PAGE, &format!("OPWRIGHT={:?}", variable("OPWRIGHT_GIT_URL")));
}

#[test]
#[ignore = "needs OPWRIGHT_PYTHON_PATH, and builds for minutes"]
fn works_from_the_packaged_crates() {
    let page = PAGE.replace(r#"--git "$OPWRIGHT" opwright-cli"#, "--path opwright-cli");
    follow(&packages::scratch(), &page.replace(r#"--git "$OPWRIGHT" "#, ""), "");
}
