//! GGUF files, and safetensors files that are mapped into memory.

use std::fs;

use opwright::memory::Allocator;
use opwright::prelude::*;
use opwright::{gguf, ops, safetensors};
use proptest::prelude::*;
use support::gguf::{F32, Gguf, Q8_0, q8_0};
use support::*;

fn open(bytes: &[u8]) -> Result<gguf::Reader> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("model.gguf"), bytes).unwrap();
    gguf::Reader::open(folder.path().join("model.gguf"))
}

fn sample() -> Gguf {
    let mut file = Gguf::default();
    file.set("count", 7u32)
        .set("below", -2i32)
        .set("name", "ok")
        .set("words", vec!["a", "é"])
        .set("rate", 0.5f32);
    file.tensor(
        "plain",
        &[2, 3],
        F32,
        &Vec::from_iter((0..6u8).flat_map(|it| f32::from(it).to_le_bytes())),
    );
    file.tensor("packed", &[1, 32], Q8_0, &q8_0(&Vec::from_iter((96..128u8).map(f32::from))));
    file
}

#[test]
fn a_gguf_file_gives_its_metadata_and_its_tensors() -> Result<()> {
    let mut older = sample().bytes();
    older[4] = 2;
    for file in [open(&sample().bytes())?, open(&older)?] {
        assert_eq!(
            (
                file.require::<usize>("count")?,
                file.require::<i64>("below")?,
                file.require::<f64>("rate")?
            ),
            (7, -2, 0.5)
        );
        assert_eq!(
            (file.require::<Vec<&str>>("words")?, file.get::<bool>("absent")?),
            (vec!["a", "é"], None)
        );
        assert_eq!(Vec::from_iter(file.names()), ["packed", "plain"]);
        assert_refused(file.get::<usize>("below"), &["model.gguf", "`below`", "usize", "-2"]);
        assert_refused(file.get::<f32>("name"), &["`name`", "\"ok\""]);
        assert_refused(file.require::<bool>("absent"), &["lacks `absent`"]);
        assert_refused(file.weight("absent"), &["model.gguf", "no tensor `absent`"]);

        let (plain, packed) = (file.weight("plain")?, file.weight("packed")?);
        drop(file);
        assert_eq!(
            (plain.dims(), packed.dims(), packed.format().map(|it| it.name())),
            (&[2, 3][..], &[1, 32][..], Some("q8_0"))
        );
        assert_holds(plain.stored(), &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);
        assert_holds(&packed.dequantize(DType::F32)?, &Vec::from_iter((96..128).map(f64::from)));
        assert_refused(plain.stored().fill(0), &["read-only"]);
    }
    Ok(())
}

#[test]
fn a_fault_of_one_tensor_names_it() -> Result<()> {
    let with = |dims: &[usize], stored, len: usize| {
        open(&sample().tensor("odd", dims, stored, &vec![0; len]).bytes())
    };
    assert_refused(with(&[4], 999, 16), &["model.gguf", "tensor `odd`", "999"]);
    assert_refused(with(&[2, 31], Q8_0, 68), &["tensor `odd`", "31"]);
    assert_refused(with(&[5], F32, 19), &["tensor `odd`", "cut short"]);
    assert_refused(with(&[1 << 40, 1 << 40], F32, 4), &["tensor `odd`"]);
    assert_refused(
        open(&sample().tensor("plain", &[1], F32, &[0; 4]).bytes()),
        &["tensor `plain`", "two"],
    );
    assert_refused(
        open(&sample().tensor("long", &[9], F32, &[]).tensor("odd", &[9], F32, &[0; 36]).bytes()),
        &["inside another"],
    );

    // The file's other tensors can still be read. Type 10 is Q2_K.
    let file = with(&[256], 10, 84)?;
    assert_refused(file.weight("odd"), &["model.gguf", "tensor `odd`", "Q2_K", "q4_0"]);
    file.weight("plain").map(drop)
}

#[test]
fn what_is_no_gguf_file_is_named_as_such() {
    assert_refused(open(b""), &["not a GGUF file", "empty"]);
    assert_refused(open(b"version https://git-lfs"), &["not a GGUF file", "version https"]);
    assert_refused(open(&[&b"GGUF\0\0\0\x03"[..], &[0; 16]].concat()), &["big-endian"]);
    assert_refused(open(&[&b"GGUF\x09\0\0\0"[..], &[0; 16]].concat()), &["version 2 or 3", "9"]);
    assert_refused(gguf::Reader::open(std::env::temp_dir()), &["not a regular file"]);
}

#[test]
fn a_gguf_file_that_is_cut_anywhere_is_refused() {
    let bytes = sample().bytes();
    (4..bytes.len()).for_each(|len| assert_refused(open(&bytes[..len]), &["model.gguf"]));
    assert_refused(open(&bytes[..bytes.len() - 1]), &["tensor `packed`", "cut short"]);
}

proptest! {
    #![proptest_config(seeded(300, 5))]

    #[test]
    fn a_damaged_gguf_file_is_read_or_refused_by_name(changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let mut bytes = sample().bytes();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut bytes) = byte);
        let read = |file: gguf::Reader| file.names().try_for_each(|name| file.weight(name)?.dequantize(DType::F32).map(drop));
        if let Err(error) = open(&bytes).and_then(read) {
            assert_mentions(error, &["model.gguf"]);
        }
    }
}

#[test]
fn a_mapped_safetensors_file_takes_no_memory_and_survives_a_save_over_it() -> Result<()> {
    process::alone(|| {
        let folder = tempfile::tempdir().unwrap();
        let (path, large) = (folder.path().join("model.safetensors"), noise(&[1000, 1000]));
        safetensors::save(&path, [("large", &large)])?;
        let before = Allocator::host().statistics().live_bytes;
        let mapped = safetensors::Reader::map(&path)?.tensor("large")?;
        assert_eq!(Allocator::host().statistics().live_bytes, before);
        assert_refused(ops::neg_(&mapped), &["read-only"]);
        safetensors::save(&path, [("large", &mapped.narrow(0, 0, 1)?)])?;
        assert_identical(&mapped, &large, "the old file");

        let bytes = fs::read(&path).unwrap();
        fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
        assert_refused(safetensors::Reader::map(&path), &["cut short", "tensor `large`"]);
        Ok(())
    })
}

#[test]
fn a_mapped_tensor_that_is_not_aligned_is_read_all_the_same() -> Result<()> {
    let header = br#"{"x":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}} "#;
    assert_ne!(header.len() % 4, 0);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("odd.safetensors");
    fs::write(
        &path,
        [&(header.len() as u64).to_le_bytes()[..], header, &1.5f32.to_le_bytes()].concat(),
    )
    .unwrap();
    assert_holds(&safetensors::Reader::map(&path)?.tensor("x")?, &[1.5]);
    Ok(())
}
