//! A profile in Chrome's trace event format.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::Profile;
use crate::atomic_file;
use crate::error::{Cause, Result};
use crate::profile::timeline::Label;

impl Profile {
    /// Writes a trace that Perfetto and `chrome://tracing` open. The calling thread has a row, and so
    /// has each stream that it used. The file is replaced whole or not at all.
    pub fn save_chrome_trace(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let trace = json!({ "displayTimeUnit": "ms", "traceEvents": self.trace_events() });
        atomic_file::write(path, |file| file.write_all(trace.to_string().as_bytes()))
            .map_err(|source| Cause::File { path: path.to_owned(), source }.into())
    }

    fn trace_events(&self) -> Vec<Value> {
        let mut streams: Vec<_> =
            self.queued.iter().map(|it| (it.place.to_string(), it.stream)).collect();
        streams.sort_unstable();
        streams.dedup();
        let names = streams.iter().map(|(place, index)| format!("{place} stream {index}"));
        let rows = ["host".to_owned()].into_iter().chain(names).enumerate().map(|(row, name)| {
            json!({ "ph": "M", "name": "thread_name", "pid": 1, "tid": row + 1, "args": { "name": name } })
        });

        let slice = |row: usize, name: &str, start: Instant, duration: Duration, args: Value| {
            let [ts, dur] = [start - self.start, duration].map(|it| it.as_nanos() as f64 / 1e3);
            json!({ "ph": "X", "name": name, "pid": 1, "tid": row + 1, "ts": ts, "dur": dur, "args": args })
        };
        let calls = self.calls.iter().map(|call| {
            slice(0, call.op, call.start, call.duration, json!({ "place": call.place.to_string() }))
        });
        let queued = self.queued.iter().map(|work| {
            let (name, args) = match work.label {
                Label::Kernel(op) => (op, json!({})),
                Label::Copy(direction, bytes) => (direction, json!({ "bytes": bytes })),
            };
            let stream = (work.place.to_string(), work.stream);
            let row = 1 + streams.partition_point(|other| *other < stream);
            slice(row, name, work.start, work.duration, args)
        });
        rows.chain(calls).chain(queued).collect()
    }
}
