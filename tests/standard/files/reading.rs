//! Metadata, single tensors, shards, and files of other formats.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use opwright::prelude::*;
use opwright::safetensors::{Reader, load, save, save_with_metadata};

use super::{file_of, temporary};
use support::*;

#[test]
fn metadata_can_be_read_and_written() -> Result<()> {
    let (_folder, path) = temporary("model.safetensors");
    let header = r#"{"__metadata__":{"format":"pt","note":"é\n\""},"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    fs::write(&path, file_of(header, &[7])).unwrap();
    let expected = [("format", "pt"), ("note", "é\n\"")].map(|(k, v)| (k.into(), v.into())).into();

    let old = Reader::open(&path)?;
    assert_eq!(*old.metadata(), expected);
    save_with_metadata(&path, &old.tensors()?, old.metadata())?;
    assert_eq!(*Reader::open(&path)?.metadata(), expected);

    // A reader stays with the file that it opened.
    save(&path, [("x", &vector(&[8u8]))])?;
    assert_eq!(*Reader::open(&path)?.metadata(), BTreeMap::new());
    assert_holds(&old.tensor("x")?, &[7.0]);
    Ok(())
}

#[test]
fn a_dtype_that_is_not_supported_leaves_the_other_tensors_readable() -> Result<()> {
    let (_folder, path) = temporary("model.safetensors");
    for (dtype, len) in [("F8_E4M3", 8), ("F8_E5M2", 8), ("F4", 16), ("U16", 4), ("U32", 2)] {
        let header = format!(
            r#"{{"odd":{{"dtype":"{dtype}","shape":[{len}],"data_offsets":[0,8]}},"x":{{"dtype":"I16","shape":[1],"data_offsets":[8,10]}}}}"#
        );
        fs::write(&path, file_of(&header, &[9, 9, 9, 9, 9, 9, 9, 9, 2, 1])).unwrap();
        let reader = Reader::open(&path)?;
        assert_eq!(reader.names().collect::<Vec<_>>(), ["odd", "x"]);
        assert_holds(&reader.tensor("x")?, &[258.0]);
        assert_refused(reader.tensor("odd"), &["model.safetensors", "`odd`", dtype]);
        assert_refused(reader.tensor("y"), &["model.safetensors", "no tensor `y`"]);
        assert_refused(load(&path), &["`odd`", dtype, "Reader"]);
    }
    Ok(())
}

/// Writes two shards into `folder`, and an index with `weight_map`.
fn sharded(folder: &Path, weight_map: &str) -> Result<PathBuf> {
    let [a, b, c] = [1, 2, 3].map(|value| vector(&[value]));
    fs::create_dir_all(folder).unwrap();
    save(folder.join("one.safetensors"), [("a", &a), ("c", &c)])?;
    save(folder.join("two.safetensors"), [("b", &b)])?;
    let index = folder.join("model.safetensors.index.json");
    let text = format!(r#"{{"metadata": {{"total_size": 12}}, "weight_map": {weight_map}}}"#);
    fs::write(&index, text).unwrap();
    Ok(index)
}

#[test]
fn an_index_loads_all_of_its_shards() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let map = r#"{"a": "one.safetensors", "b": "./two.safetensors", "c": "one.safetensors"}"#;
    let index = sharded(folder.path(), map)?;
    let text = format!("\u{feff}{}", fs::read_to_string(&index).unwrap());
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [&text.as_bytes()[3..], text.as_bytes(), &utf16] {
        fs::write(&index, bytes).unwrap();
        let loaded = load(&index)?;
        assert_eq!(loaded.keys().collect::<Vec<_>>(), ["a", "b", "c"]);
        assert_eq!(loaded.values().flat_map(numbers).collect::<Vec<_>>(), [1.0, 2.0, 3.0]);
    }
    Ok(())
}

#[test]
fn a_faulty_index_is_an_error_that_says_why() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let outside = folder.path().join("outside.safetensors");
    save(&outside, [("a", &counting(&[1]))])?;
    let absolute = format!(r#"{{"a": {outside:?}}}"#);
    for (weight_map, words) in [
        (r#"{"a": "../outside.safetensors"}"#, &["`a`", "../outside", "index's folder"][..]),
        (&absolute, &["`a`", "index's folder"]),
        (r#"{"a": "two.safetensors"}"#, &["`a`", "two.safetensors", "does not hold it"]),
        (r#"{"a": "three.safetensors"}"#, &["three.safetensors"]),
        (r#"{"a": "model.safetensors.index.json"}"#, &["it is JSON"]),
        (r#"{"a": ""}"#, &["not a regular file"]),
        (r#"{"a": 1}"#, &["`a`", "expected the name of a file"]),
        ("[]", &["index.json", "`weight_map`"]),
        ("{", &["index.json", "line 1"]),
    ] {
        assert_refused(load(sharded(&folder.path().join("model"), weight_map)?), words);
    }
    Ok(())
}

#[test]
fn a_file_of_another_format_is_named_for_what_it_is() {
    let (folder, path) = temporary("model.safetensors");
    let whole = file_of(r#"{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#, &[7]);
    let pointer = b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";
    for (bytes, words) in [
        (&pointer[..], "git lfs pull"),
        (b"PK\x03\x04\0\0\x08\x08\0\0\0\0\0\0archive/data.pkl", "torch.save"),
        (b"PK\x03\x04\0\0\0\0\0\0\0\0\0\0archive/data.pkl", "torch.save"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.", "torch.save"),
        (b"GGUF\x03\0\0\0\0\0\0\0\0\0\0\0", "GGUF"),
        (b"\x93NUMPY\x01\0v\0{'descr': '<f4'}", "NumPy"),
        (b"\n<!DOCTYPE html><html></html>", "web page"),
        (b"", "empty"),
        (&whole[..20], "cut short"),
        (&whole[..whole.len() - 1], "cut short"),
    ] {
        fs::write(&path, bytes).unwrap();
        assert_refused(load(&path), &["model.safetensors", words]);
    }
    let index = folder.path().join("model.safetensors.index.json");
    fs::write(&index, pointer).unwrap();
    assert_refused(load(&index), &["git lfs pull"]);
}

#[test]
fn a_header_whose_length_looks_like_another_format_is_read() -> Result<()> {
    let (_folder, path) = temporary("model.safetensors");
    let header = r#"{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}"#;
    for len in [usize::from(b'{'), usize::from(b'<'), 0x0280] {
        fs::write(&path, file_of(&format!("{header:len$}"), &[7])).unwrap();
        assert_holds(&load(&path)?["x"], &[7.0]);
    }
    Ok(())
}

#[test]
fn tensors_that_were_saved_under_the_name_of_an_index_load() -> Result<()> {
    let (_folder, path) = temporary("weights.json");
    save(&path, [("x", &vector(&[8u8]))])?;
    assert_holds(&load(&path)?["x"], &[8.0]);
    Ok(())
}
