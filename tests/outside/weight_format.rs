//! The manual's weight format, in a crate that depends on opwright by git URL.

use crate::scratch::{Scratch, blocks, variable};

#[test]
#[ignore = "needs OPWRIGHT_GIT_URL and g++, and builds for minutes"]
fn nf4_takes_twenty_lines_and_passes_its_generated_test_on_the_cpu_and_the_stand_ins() {
    let mut page = blocks(include_str!("../../docs/serving.md"));
    let source = page.find(|block| block.1.contains("fn nf4")).unwrap().1;
    assert!(source.lines().count() <= 20, "{source}");

    let (project, url) = (Scratch::new(), variable("OPWRIGHT_GIT_URL"));
    project.write(
        "Cargo.toml",
        &format!(
            "[package]\nname = 'nf4'\nedition = '2024'\n[dependencies]\nopwright.git = '{url}'\n"
        ),
    );
    project.write("src/lib.rs", source);
    let printed = project
        .succeed(r#"cargo test --lib; "$CHECKOUT/tests/cuda/stand-ins/run" cargo test --lib"#);
    assert_eq!(
        printed.matches("nf4::kernels_agree_with_the_function ... ok").count(),
        2,
        "{printed}"
    );
}
