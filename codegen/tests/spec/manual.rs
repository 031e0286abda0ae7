//! The examples in `docs/spec.md` are true.

use opwright_codegen::Mode;

use crate::support::load;

const MANUAL: &str = include_str!("../../../docs/spec.md");

/// Each YAML block is a complete spec. If a `text` block is next, it is the
/// report for that spec; otherwise there is nothing to report.
#[test]
fn every_yaml_block_checks_as_the_manual_says() {
    let blocks: Vec<_> = MANUAL.split("```").skip(1).step_by(2).collect();
    let mut checked = 0;
    for (at, block) in blocks.iter().enumerate() {
        let Some(yaml) = block.strip_prefix("yaml\n") else {
            continue;
        };
        let expected = blocks.get(at + 1).and_then(|next| next.strip_prefix("text\n"));
        let report = load(yaml, Mode::Complete).map_or_else(|errors| errors, |spec| spec.warnings);
        assert_eq!(report.to_string().trim(), expected.unwrap_or("").trim(), "{yaml}");
        checked += 1;
    }
    assert_eq!(checked, MANUAL.matches("```yaml").count());
}
