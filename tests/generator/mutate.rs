//! Seeded damage to valid specs.

use fastrand::Rng;

const SPECS: [&str; 3] = [
    include_str!("../../codegen/tests/spec/tour.yaml"),
    include_str!("../custom_ops/specs/ops.yaml"),
    include_str!("../training/ops.yaml"),
];

#[rustfmt::skip]
const DEBRIS: &[&str] = &[
    "", "", "", "(", ")", "[", "]", "{", "}", ",", ": ", "\"", "'", "\\", "\n", "\r", "\t", " ", "- ",
    "#", "&a ", "*a", "!", "|\n", "<<", "?", ".", "::", "->", "=", "é", "\u{2028}", "\u{feff}", "\0", "*/",
    "0", "-1", "1e999", "9223372036854775807", "null", "true", "x", "out", "_", "Tensor", "[]", "{}", ".size()",
];

/// Keywords, and names that generated code has a use for.
#[rustfmt::skip]
const AWKWARD_NAMES: &[&str] = &[
    "self", "Self", "crate", "super", "type", "fn", "gen", "match", "lambda", "None", "Some", "Ok", "Err", "Result", "Option",
    "Vec", "OP", "Op", "With", "with", "call", "call_", "ops", "opwright", "std", "core", "inputs", "outputs", "attrs",
    "arguments", "kernel", "kernels", "default", "new", "clone", "i64", "f32", "bool", "str", "Scalar", "DType", "_x", "x_", "X",
];

const TYPES: &str =
    "Tensor bool int int64_t float double str Scalar IntArray DataType DataLayout Place";

/// One of the specs, after one to three edits.
pub fn mutant(seed: u64) -> String {
    let random = &mut Rng::with_seed(seed);
    let spec = pick(random, &SPECS).to_owned();
    (0..random.usize(1..=3)).fold(spec, |spec, _| match random.u8(..8) {
        0 => edit_lines(random, &spec),
        _ => edit_pieces(random, &spec),
    })
}

fn edit_lines(random: &mut Rng, spec: &str) -> String {
    let mut lines: Vec<_> = spec.split_inclusive('\n').collect();
    let (from, to) = (random.usize(..lines.len()), random.usize(..lines.len()));
    match random.u8(..3) {
        0 => drop(lines.remove(from)),
        1 => lines.insert(to, lines[from]),
        _ => lines.swap(from, to),
    }
    lines.concat()
}

fn edit_pieces(random: &mut Rng, spec: &str) -> String {
    let mut pieces = pieces(spec);
    let at = random.usize(..pieces.len());
    let old = pieces[at];
    match random.u8(..3) {
        0 => pieces[at] = pick(random, DEBRIS),
        1 => pieces[at] = pick(random, &pieces),
        // A word that changes everywhere leaves the spec consistent, so that more of it reaches the generator.
        _ if old.starts_with(is_in_word) => {
            let types: Vec<_> = TYPES.split(' ').collect();
            let new = pick(random, if types.contains(&old) { &types } else { AWKWARD_NAMES });
            pieces.iter_mut().filter(|piece| **piece == old).for_each(|piece| *piece = new);
        }
        _ => pieces[at] = "",
    }
    pieces.concat()
}

/// Words, and the single characters between them.
fn pieces(mut text: &str) -> Vec<&str> {
    let mut pieces = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|character| !is_in_word(character)).unwrap_or(text.len());
        let (piece, rest) = text.split_at(word.max(first.len_utf8()));
        pieces.push(piece);
        text = rest;
    }
    pieces
}

fn is_in_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}
