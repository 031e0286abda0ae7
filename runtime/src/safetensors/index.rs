//! The index of a model that is saved as several files, its shards: JSON whose `weight_map` gives each tensor's file.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use serde_json::Value;

use super::shard::open_regular;
use super::{MAX_HEADER_BYTES, formats, invalid, invalid_tensor};

/// Whether `path` is the JSON index of a model in several files. The name must end in `.json`, but a safetensors file
/// could be named so too. Such a file starts with a small 64-bit length, so unlike in text, bytes 4 to 7 are zero.
pub(super) fn is_index(path: &Path) -> bool {
    let mut start = [0; 8];
    let mut has_length =
        || open_regular(path)?.read_exact(&mut start).map(|()| start[4..] == [0; 4]);
    path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
        && !has_length().unwrap_or(false)
}

/// Reads the index at `path`, and returns each file that it lists, with the names of the tensors in that file.
pub(super) fn read(path: &Path) -> io::Result<BTreeMap<PathBuf, Vec<String>>> {
    let index = parse(path)?;
    let missing = || invalid("not an index of shards: expected an object under `weight_map`");
    let mut shards = BTreeMap::<_, Vec<_>>::new();
    for (name, file) in index["weight_map"].as_object().ok_or_else(missing)? {
        let file = file.as_str().filter(|it| stays_inside(Path::new(it))).ok_or_else(|| {
            let cause = format!("expected the name of a file in the index's folder, found {file}");
            invalid_tensor(name, cause)
        })?;
        shards.entry(path.with_file_name(file)).or_default().push(name.clone());
    }
    Ok(shards)
}

fn parse(path: &Path) -> io::Result<Value> {
    let mut bytes = Vec::new();
    open_regular(path)?.take(MAX_HEADER_BYTES).read_to_end(&mut bytes)?;
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    serde_json::from_str(&text).map_err(|error| {
        match formats::describe(&bytes).filter(|_| !text.trim_start().starts_with('{')) {
            Some(format) => invalid(format!("not an index of shards: it is {format}")),
            None => invalid(format!("the index of shards is not valid JSON: {error}")),
        }
    })
}

/// Whether the path `name` is relative and has no `..`, and so stays inside the index's folder. Symbolic links are not
/// checked, on purpose: in Hugging Face's cache, shards are links to files in another folder.
fn stays_inside(name: &Path) -> bool {
    name.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir))
}
