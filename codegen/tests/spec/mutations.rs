//! A damaged spec is accepted or refused with a reason. It never causes a panic.

use opwright_codegen::Mode;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::support::{TOUR, load};

#[rustfmt::skip]
const DEBRIS: &[&str] = &[
    "", "", "", "(", ")", "[", "]", "{", "}", ",", ": ", "\"", "'", "\\", "\n", "\r", "\t", " ", "- ",
    "#", "&a ", "*a", "!", "|\n", "<<", "?", ".", "::", "->", "=", "é", "\u{2028}", "\u{feff}", "\0",
    "0", "-1", "1e999", "null", "true", "x", "out", "_", "Tensor", "[]", "{}", ".size()",
];

/// Words, and the single characters between them.
fn pieces(text: &str) -> Vec<&str> {
    let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
    let runs = text.as_bytes().chunk_by(|a, b| is_word(a) && is_word(b));
    runs.map(|run| str::from_utf8(run).unwrap()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_mutated_spec_is_accepted_or_has_a_located_error(
        edits in prop::collection::vec(
            (any::<Index>(), prop_oneof![select(DEBRIS), select(pieces(TOUR))]),
            1..4,
        ),
    ) {
        let mut pieces = pieces(TOUR);
        for (at, replacement) in edits {
            *at.get_mut(&mut pieces) = replacement;
        }
        if let Err(report) = load(pieces.concat(), Mode::Interface) {
            prop_assert!(report.errors().next().is_some());
            for error in report.errors() {
                let place = format!("--> {}\n", error.location.as_ref().unwrap());
                prop_assert!(error.to_string().contains(&place), "{place}{error}");
            }
        }
    }
}
