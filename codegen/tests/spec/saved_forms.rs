//! However a spec is saved or laid out, it means the same.

use opwright_codegen::Mode;

use crate::support::{TOUR, entry, load};

/// The model without its places in the file.
fn meaning(yaml: impl Into<Vec<u8>>) -> String {
    let model = format!("{:#?}", load(yaml, Mode::Complete).unwrap());
    model.lines().filter(|line| !line.contains("location: ")).collect()
}

fn utf16(text: &str, to_bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(to_bytes).collect()
}

#[test]
fn encodings_and_line_ends_change_nothing_not_even_places() {
    let plain = TOUR.replace("a number", "größe 🙂");
    for (form, bytes) in [
        ("byte order mark", format!("\u{feff}{plain}").into_bytes()),
        ("UTF-16 LE", utf16(&plain, u16::to_le_bytes)),
        ("UTF-16 BE", utf16(&plain, u16::to_be_bytes)),
        ("CRLF", plain.replace('\n', "\r\n").into_bytes()),
        ("CR", plain.replace('\n', "\r").into_bytes()),
        ("trailing spaces", plain.replace('\n', "  \n").into_bytes()),
        ("no last line end", plain.trim_end().into()),
    ] {
        let expected = Ok(load(&*plain, Mode::Complete).unwrap());
        assert_eq!(load(bytes, Mode::Complete), expected, "{form}");
    }
}

#[test]
fn comments_and_document_markers_change_nothing() {
    for (form, yaml) in [
        ("comments", format!("# ops\n{}", TOUR.replace("\n\n", " # end\n# next\n"))),
        ("markers", format!("---\n{TOUR}...\n")),
        ("a document for each op", format!("{}---\n", TOUR.replace("\n\n", "\n---\n"))),
        ("space before colons", TOUR.replace("args:", "args :")),
    ] {
        assert_eq!(meaning(yaml), meaning(TOUR), "{form}");
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let shared = "
- &blend
  op: blend
  args: &args (Tensor x, Tensor y, float weight = 0.5)
  output: Tensor(out)
  infer_meta: &rule {func: broadcast}
  kernel: {func: blend}
- {op: aliased, args: *args, output: Tensor, infer_meta: *rule, kernel: {func: blend}}
- <<: [{kernel: {func: other}}, *blend]
  op: merged
";
    let plain =
        entry(&[]) + &entry(&["op: aliased"]) + &entry(&["op: merged", "kernel: {func: other}"]);
    assert_eq!(meaning(shared), meaning(plain));
}

#[test]
fn a_list_of_names_has_three_spellings() {
    let with = |list: &str| {
        meaning(entry(&[
            &format!("optional: {list}"),
            &format!("kernel:\n    func: k\n    param: {list}"),
        ]))
    };
    assert_eq!(with("y, x"), with("[y, x]"));
    assert_eq!(with("y, x"), with("[\"y\", 'x']"));
}

#[test]
fn an_empty_file_has_no_ops() {
    for yaml in ["", "\n", "# nothing yet\n", "---\n", "[]", "\u{feff}"] {
        assert_eq!(load(yaml, Mode::Complete).unwrap().namespaces[0].ops, [], "{yaml:?}");
    }
}
