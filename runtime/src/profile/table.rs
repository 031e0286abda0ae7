//! A profile as text.

use std::cmp::Reverse;
use std::fmt;
use std::time::Duration;

use super::Profile;
use crate::sort::{sorted_by, sorted_by_key};

/// Prints up to three tables: the ops' times, the conversions of arguments, and the fallbacks to the CPU. Equal rows
/// are merged and counted.
impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tables = [self.op_table(), self.conversion_table(), self.fallback_table()];
        let tables = tables.into_iter().flatten().collect::<Vec<_>>().join("\n\n");
        f.write_str(if tables.is_empty() { "no op was called" } else { &tables })
    }
}

impl Profile {
    fn op_table(&self) -> Option<String> {
        let milliseconds = |time: Duration| format!("{:.3}", time.as_secs_f64() * 1e3);
        let rows = self.ops().into_iter().map(|time| {
            let (op, place, calls) =
                (time.op.into(), time.place.to_string(), time.calls.to_string());
            vec![op, place, calls, milliseconds(time.host), milliseconds(time.device)]
        });
        table(&["op", "place", ">calls", ">host ms", ">device ms"], rows.collect())
    }

    fn conversion_table(&self) -> Option<String> {
        let conversions = self.conversions.iter();
        let totals =
            totals(conversions.map(|it| ((it.op, it.argument, it.reason()), it.bytes)).collect());
        let rows = sorted_by_key(&totals, |total| Reverse(total.bytes)).into_iter();
        let rows = rows.map(|Total { key: (op, argument, reason), count, bytes }| {
            vec![op.into(), argument.into(), count.to_string(), bytes.to_string(), reason]
        });
        table(&["converted for", "argument", ">copies", ">bytes", "reason"], rows.collect())
    }

    fn fallback_table(&self) -> Option<String> {
        let totals =
            totals(self.fallbacks.iter().map(|it| ((it.op, "", it.reason()), 0)).collect());
        let rows = totals.into_iter();
        let rows = rows.map(|Total { key: (op, _, reason), count, .. }| {
            vec![op.into(), count.to_string(), reason]
        });
        table(&["fell back", ">calls", "reason"], rows.collect())
    }
}

/// What makes two conversions or fallbacks share a row: the op, the argument if there is one, and the reason.
type Key = (&'static str, &'static str, String);

/// How many conversions or fallbacks have one key, and how many bytes they copied.
#[derive(Clone)]
struct Total {
    key: Key,
    count: usize,
    bytes: usize,
}

/// Adds up the `records`, each a key and a number of bytes, that have equal keys. The totals are sorted by key.
fn totals(records: Vec<(Key, usize)>) -> Vec<Total> {
    let total = |equal: &[(Key, usize)]| Total {
        key: equal[0].0.clone(),
        count: equal.len(),
        bytes: equal.iter().fold(0, |sum, (_, bytes)| sum.saturating_add(*bytes)),
    };
    sorted_by(&records, |a, b| a.0.cmp(&b.0)).chunk_by(|a, b| a.0 == b.0).map(total).collect()
}

/// Lays out a table, or gives `None` if it has no rows. A heading that starts with `>` aligns its column to the right.
fn table(headings: &[&str], mut rows: Vec<Vec<String>>) -> Option<String> {
    rows.first()?;
    rows.insert(
        0,
        headings.iter().map(|heading| heading.trim_start_matches('>').to_owned()).collect(),
    );
    for (column, heading) in headings.iter().enumerate() {
        let width = rows.iter().map(|row| row[column].len()).max().unwrap_or(0);
        for cell in rows.iter_mut().map(|row| &mut row[column]) {
            *cell = if heading.starts_with('>') {
                format!("{cell:>width$}")
            } else {
                format!("{cell:width$}")
            };
        }
    }
    let lines: Vec<_> = rows.iter().map(|row| row.join("  ").trim_end().to_owned()).collect();
    Some(lines.join("\n"))
}
