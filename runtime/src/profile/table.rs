//! A profile as text.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;
use std::iter::zip;
use std::time::Duration;

use super::Profile;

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
            [op, place, calls, milliseconds(time.host), milliseconds(time.device)]
        });
        table(["op", "place", ">calls", ">host ms", ">device ms"], rows)
    }

    fn conversion_table(&self) -> Option<String> {
        let mut totals = BTreeMap::<_, (usize, usize)>::new();
        for conversion in &self.conversions {
            let row = (conversion.op, conversion.argument, conversion.reason());
            let total = totals.entry(row).or_default();
            *total = (total.0 + 1, total.1.saturating_add(conversion.bytes));
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by_key(|&(_, (_, bytes))| Reverse(bytes));
        let rows = totals.into_iter().map(|((op, argument, reason), (copies, bytes))| {
            [op.into(), argument.into(), copies.to_string(), bytes.to_string(), reason]
        });
        table(["converted for", "argument", ">copies", ">bytes", "reason"], rows)
    }

    fn fallback_table(&self) -> Option<String> {
        let mut totals = BTreeMap::<_, usize>::new();
        for fallback in &self.fallbacks {
            *totals.entry((fallback.op, fallback.reason())).or_default() += 1;
        }
        let rows =
            totals.into_iter().map(|((op, reason), calls)| [op.into(), calls.to_string(), reason]);
        table(["fell back", ">calls", "reason"], rows)
    }
}

/// Lays out a table, or gives `None` if it has no rows. A heading that starts with `>` aligns its column to the right.
fn table<const N: usize>(
    headings: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Option<String> {
    let mut rows: Vec<_> = rows.collect();
    rows.first()?;
    rows.insert(0, headings.map(|heading| heading.trim_start_matches('>').to_owned()));
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].len()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = zip(row, zip(headings, widths)).map(|(cell, (heading, width))| {
            let is_right = heading.starts_with('>');
            if is_right { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    Some(rows.iter().map(line).collect::<Vec<_>>().join("\n"))
}
