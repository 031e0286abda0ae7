//! Reading and writing safetensors.

mod mapped;
mod reading;
#[cfg(target_os = "linux")]
mod saving;

use std::fs;
use std::path::PathBuf;

use opwright::prelude::*;
use opwright::safetensors::{load, save};
use support::*;
use tempfile::TempDir;

/// A new folder, which lasts until it is dropped, and the path of `file` in it.
fn temporary(file: &str) -> (TempDir, PathBuf) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(file);
    (folder, path)
}

/// A file as the format's documentation lays it out.
fn file_of(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes()[..], header.as_bytes(), data].concat()
}

#[test]
fn views_of_every_dtype_come_back_as_they_went() -> Result<()> {
    let (_folder, path) = temporary("all.safetensors");
    let view = |dtype: DType| {
        (dtype.name(), counting(&[2, 3]).to_dtype(dtype).unwrap().t().unwrap().flip(0).unwrap())
    };
    let mut tensors = DType::ALL.map(view)[..11].to_vec();
    tensors.extend([("empty", counting(&[0, 2])), ("scalar", counting(&[]))]);
    save(&path, tensors.iter().map(|(name, tensor)| (name, tensor)))?;

    let loaded = load(&path)?;
    assert_eq!(loaded.len(), tensors.len());
    for (name, tensor) in &tensors {
        assert_eq!(loaded[*name].meta(), tensor.meta(), "{name}");
        assert_eq!(numbers(&loaded[*name]), numbers(tensor), "{name}");
    }
    Ok(())
}

#[test]
fn a_file_lies_as_the_format_says_with_every_tensor_aligned() -> Result<()> {
    let (_folder, path) = temporary("x.safetensors");
    let columns = tensor(&[1i16, 2, 3, 4], &[2, 2]).t()?;
    save(&path, [("a", &vector(&[9u8])), ("b", &columns)])?;

    let bytes = fs::read(&path).unwrap();
    let (len, rest) = bytes.split_first_chunk().unwrap();
    let (header, data) = rest.split_at(u64::from_le_bytes(*len) as usize);
    let expected = serde_json::json!({
        "b": { "dtype": "I16", "shape": [2, 2], "data_offsets": [0, 8] },
        "a": { "dtype": "U8", "shape": [1], "data_offsets": [8, 9] },
    });
    assert_eq!(serde_json::from_slice::<serde_json::Value>(header).unwrap(), expected);
    assert_eq!((header.len() % 8, data), (0, &[1, 0, 3, 0, 2, 0, 4, 0, 9][..]));
    Ok(())
}

#[test]
fn a_damaged_file_is_an_error_that_names_it() -> Result<()> {
    let (folder, path) = temporary("weights.safetensors");
    let read = |bytes: &[u8]| {
        fs::write(&path, bytes).unwrap();
        load(&path)
    };
    let header =
        r#"{"__metadata__":{"by":"hand"},"x":{"dtype":"I16","shape":[2],"data_offsets":[0,4]}} "#;
    let whole = file_of(header, &[1, 0, 0, 1]);
    assert_eq!(read(&whole)?["x"].to_vec::<i16>()?, [1, 256]);

    for len in 0..whole.len() {
        assert_refused(read(&whole[..len]), &["weights.safetensors"]);
    }
    assert_refused(read(&file_of(&header.replace("I16", "U16"), &[0; 4])), &["`x`", "U16"]);
    assert_refused(read(&file_of(&header.replace("[2]", "[3]"), &[0; 4])), &["header"]);
    assert_refused(read(b"<!DOCTYPE html><html></html>"), &["not a safetensors file"]);
    assert_refused(load(folder.path().join("absent")), &["absent"]);
    Ok(())
}

#[test]
fn a_refused_save_leaves_the_old_file() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let (path, x) = (folder.path().join("x.safetensors"), counting(&[2]));
    save(&path, [("x", &x)])?;
    assert_refused(save(&path, [("wide", &x.to_dtype(DType::C128)?)]), &["`wide`", "complex128"]);
    assert_refused(save(&path, [("a", &x), ("a", &x)]), &["`a`"]);
    let blank = save(&path, [("blank", &Tensor::without_data(x.meta().clone()))]);
    assert_refused(blank, &["`blank`", "no data"]);
    assert_holds(&load(&path)?["x"], &[0.0, 1.0]);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    Ok(())
}
