//! Reads a map whose keys come from a fixed set.

use crate::diagnostics::{Checked, Problem, Reported, Reporter};
use crate::near::nearest;
use crate::source::Span;
use crate::yaml::{Node, Text};

/// One kind of map, and the keys that it may have.
pub(crate) struct Schema {
    /// What messages call such a map.
    name: &'static str,
    keys: &'static [&'static str],
}

#[rustfmt::skip]
pub(super) const ENTRY: Schema = Schema {
    name: "an op's entry",
    keys: &[
        "op", "backward_op", "doc", "args", "output", "shapes", "rows", "infer_meta", "kernel",
        "data_transform", "optional", "inplace", "view", "intermediate", "invoke", "backward", "forward",
        "no_need_buffer", "composite", "traits", "autocast", "samples", "fuses", "interfaces",
        "support_dygraph_mode",
    ],
};

pub(super) const INFER_META: Schema = Schema {
    name: "`infer_meta`",
    keys: &["func", "param", "spmd_rule", "local_shape", "global_shape"],
};

pub(super) const ROWS: Schema = Schema { name: "`rows`", keys: &["axes", "keepdim"] };

pub(super) const KERNEL: Schema =
    Schema { name: "`kernel`", keys: &["func", "param", "data_type", "backend", "layout"] };

pub(super) const DATA_TRANSFORM: Schema =
    Schema { name: "`data_transform`", keys: &["skip_transform", "support_trans_dtype"] };

pub(crate) const SAMPLE_TENSOR: Schema = Schema {
    name: "a sample's tensor",
    keys: &["shape", "values", "dtype", "range", "kind", "lod"],
};

const SCHEMAS: [&Schema; 6] =
    [&ENTRY, &ROWS, &INFER_META, &KERNEL, &DATA_TRANSFORM, &SAMPLE_TENSOR];

pub(crate) struct Fields<'a> {
    schema: &'static Schema,
    span: Span,
    /// Runs parallel to the schema's keys.
    slots: Vec<Checked<Option<&'a (Text, Node)>>>,
    /// There is an unknown key, which may be the one that seems to be missing.
    pub stray: Checked<()>,
    pub report: Reporter<'a>,
}

impl<'a> Fields<'a> {
    pub fn read(node: &'a Node, schema: &'static Schema, report: Reporter<'a>) -> Checked<Self> {
        let what = format!("{} to be a map of keys such as `{}`", schema.name, schema.keys[0]);
        let slots = vec![Ok(None); schema.keys.len()];
        let mut fields = Self { schema, span: node.span, slots, stray: Ok(()), report };
        for entry in node.map(&what, report)? {
            fields.insert(entry);
        }
        Ok(fields)
    }

    fn insert(&mut self, entry: &'a (Text, Node)) {
        let key = &entry.0;
        let Some(slot) = self.position(&key.value) else {
            return self.reject(key);
        };
        match self.slots[slot] {
            Ok(Some((first, _))) => {
                self.slots[slot] = Err(self.report.problem(repeated_key(key, first)));
            }
            Ok(None) => self.slots[slot] = Ok(Some(entry)),
            Err(_) => {}
        }
    }

    fn reject(&mut self, key: &Text) {
        let (name, keys) = (key.value.as_str(), self.schema.keys.iter().copied());
        let message = format!("unknown key `{name}` in {}", self.schema.name);
        let mut problem = Problem::new(key.span(), message);
        let homes = SCHEMAS.iter().filter(|schema| schema.keys.contains(&name));
        let homes: Vec<_> = homes.map(|schema| schema.name).collect();
        if !homes.is_empty() {
            problem = problem.help(format!("it belongs in {}", homes.join(" or ")));
        }
        let reported = self.report.problem(problem.choices(name, keys.clone()));
        // The key that was meant is faulty, not absent, unless it is there too.
        if let Some(meant) = nearest(name, keys).and_then(|key| self.position(key))
            && let Ok(None) = self.slots[meant]
        {
            self.slots[meant] = Err(reported);
        }
        self.stray = Err(reported);
    }

    fn position(&self, key: &str) -> Option<usize> {
        self.schema.keys.iter().position(|&known| known == key)
    }

    pub fn get(&self, key: &str) -> Checked<Option<&'a Node>> {
        let entry = self.position(key).map_or(Ok(None), |slot| self.slots[slot])?;
        Ok(entry.map(|(_, value)| value))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&'a Node) -> Checked<T>,
    ) -> Checked<Option<T>> {
        self.get(key)?.map(read).transpose()
    }

    pub fn required(&self, key: &str) -> Checked<&'a Node> {
        self.get(key)?.ok_or_else(|| self.missing(&format!("`{key}`")))
    }

    pub fn missing(&self, what: &str) -> Reported {
        let message = format!("{} needs {what}", self.schema.name);
        self.stray.err().unwrap_or_else(|| self.report.error(self.span, message))
    }
}

pub(crate) fn repeated_key(again: &Text, first: &Text) -> Problem {
    Problem::new(again.span(), format!("the key `{}` is repeated", again.value))
        .related(first.span(), "it is first given here")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_json_schema_has_the_same_keys() {
        let json: serde_yaml::Value = serde_yaml::from_str(crate::SCHEMA).unwrap();
        let names = ["entry", "rows", "infer_meta", "kernel", "data_transform", "sample_tensor"];
        for (name, schema) in names.into_iter().zip(SCHEMAS) {
            let keys = json["definitions"][name]["properties"].as_mapping().unwrap().keys();
            let keys: Vec<_> = keys.map(|key| key.as_str().unwrap()).collect();
            assert_eq!(keys, schema.keys, "{name}");
        }
    }
}
