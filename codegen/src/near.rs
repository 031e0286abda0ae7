//! Finds the name that a misspelled one was meant to be.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

/// The closest candidate, if at most a third of `name` must change, or one character.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let allowed = (name.len() / 3).max(1);
    let distance = |candidate: &str| match candidate.eq_ignore_ascii_case(name) {
        true => 0,
        false => strsim::osa_distance(name, candidate),
    };
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (distance(candidate), candidate))
        // Every name of one letter is one change from every other.
        .filter(|&(distance, candidate)| {
            distance <= allowed && distance < name.len().max(candidate.len())
        })
        .min()
        .map(|(_, candidate)| candidate)
}

/// Finds near names among all the ops of a namespace, without visiting each.
///
/// Two names that are one slip apart become equal when each loses at most one
/// character, so every name is filed under those shortened forms.
pub(crate) struct NearIndex<'a> {
    /// The hash of each form, and its name, in order.
    forms: Vec<(u64, &'a str)>,
}

impl<'a> NearIndex<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a str>) -> Self {
        let filed = |name| forms(name).map(move |form| (form, name));
        let mut forms: Vec<_> = names.into_iter().flat_map(filed).collect();
        forms.sort_unstable();
        Self { forms }
    }

    /// The closest name other than `except`.
    pub fn nearest(&self, name: &str, except: &str) -> Option<&'a str> {
        let candidates = forms(name).flat_map(|form| {
            let first = self.forms.partition_point(|&(other, _)| other < form);
            self.forms[first..].iter().take_while(move |&&(other, _)| other == form)
        });
        nearest(name, candidates.map(|&(_, name)| name).filter(|&name| name != except))
    }
}

fn forms(name: &str) -> impl Iterator<Item = u64> {
    let without = |(at, c): (usize, char)| [&name[..at], &name[at + c.len_utf8()..]].concat();
    let forms = name.char_indices().map(without).chain([name.to_owned()]);
    forms.map(|form| BuildHasherDefault::<DefaultHasher>::new().hash_one(form.to_ascii_lowercase()))
}
