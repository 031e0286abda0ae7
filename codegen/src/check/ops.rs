//! The ops of a namespace, by name.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::fmt;

use super::header::Header;
use crate::diagnostics::{Checked, Problem};
use crate::model::{OpId, rust_name};
use crate::near::NearIndex;
use crate::syntax::{Entry, Name};

pub(super) struct Ops<'a> {
    pub headers: Vec<Header<'a>>,
    by_name: HashMap<&'a str, OpId>,
    /// A file or a name could not be read, so any op might be defined.
    all_read: Checked<()>,
    near: OnceCell<NearIndex<'a>>,
}

impl<'a> Ops<'a> {
    pub fn declare(entries: &'a [Checked<Entry<'a>>], submodules: &[&str]) -> Self {
        let readable = entries.iter().flatten().zip((0..).map(OpId));
        let mut ops = Self {
            headers: readable.map(|(entry, id)| Header::declare(id, entry)).collect(),
            by_name: HashMap::new(),
            all_read: entries.iter().try_for_each(|it| it.as_ref().map_err(|&e| e)?.name.map(drop)),
            near: OnceCell::new(),
        };
        let mut owners = submodules.iter().map(|&it| (rust_name(it), Owner::Submodule)).collect();
        for op in &ops.headers {
            if let Ok(name) = op.entry.name {
                ops.by_name.entry(name.text).or_insert(op.id);
                if let Err(problem) = claim_names(op, name, &mut owners) {
                    op.report.problem(problem);
                }
            }
        }
        ops
    }

    /// The op of that name, or `None` if there is surely none.
    pub fn find(&self, name: &str) -> Checked<Option<&Header<'a>>> {
        match self.by_name.get(name) {
            Some(id) => Ok(Some(&self.headers[id.0])),
            None => self.all_read.map(|()| None),
        }
    }

    /// Like [`Self::find`], for a name that only an interface may leave undefined.
    pub fn require(&self, name: Name, key: &str, from: &Header) -> Checked<Option<&Header<'a>>> {
        let found = self.find(name.text)?;
        if found.is_none() {
            let message = format!("`{key}` names `{name}`, which is not defined");
            from.report
                .undefined(Problem::new(name.span, message).suggest(self.near(name, from)))?;
        }
        Ok(found)
    }

    /// The op that `from` may have meant by an undefined name.
    pub fn near(&self, name: Name, from: &Header) -> Option<&'a str> {
        let index = self.near.get_or_init(|| NearIndex::new(self.by_name.keys().copied()));
        index.nearest(name.text, from.name())
    }
}

/// What has a name in the generated module.
#[derive(Clone, Copy)]
enum Owner<'a> {
    Submodule,
    Op(Name<'a>),
    InPlaceForm(Name<'a>),
}

impl fmt::Display for Owner<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Submodule => f.write_str("a submodule"),
            Self::Op(name) => write!(f, "op `{name}`"),
            Self::InPlaceForm(name) => write!(f, "the in-place form of `{name}`"),
        }
    }
}

fn claim_names<'a: 'b, 'b>(
    op: &Header,
    name: Name<'a>,
    owners: &mut HashMap<Cow<'b, str>, Owner<'a>>,
) -> Result<(), Problem> {
    let mut claims = vec![(rust_name(name.text), Owner::Op(name))];
    if op.has_in_place() && !name.text.ends_with('_') {
        claims.push((format!("{name}_").into(), Owner::InPlaceForm(name)));
    }
    for (identifier, owner) in claims {
        let Some(&first) = owners.get(&identifier) else {
            owners.insert(identifier, owner);
            continue;
        };
        let message = match (owner, first) {
            (Owner::Op(_), Owner::Op(first)) if first.text == name.text => {
                format!("`{name}` is defined twice")
            }
            _ => format!("`{identifier}` would name both {owner} and {first}"),
        };
        let problem = Problem::new(name.span, message);
        return Err(match first {
            Owner::Submodule => problem,
            Owner::Op(it) | Owner::InPlaceForm(it) => problem.related(it.span, "the other is here"),
        });
    }
    Ok(())
}
