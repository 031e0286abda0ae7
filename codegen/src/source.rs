//! Spec files: where their text comes from, and how an offset becomes a line and column.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::limits::MAX_FILE_BYTES;
use crate::model::Location;

/// One file of a spec. It is in the root namespace unless [`Source::in_module`] moves it.
#[derive(Clone, Debug)]
pub struct Source {
    pub(crate) name: String,
    pub(crate) module: Option<String>,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    File(PathBuf),
    Bytes(Vec<u8>),
}

impl Source {
    /// A file that is read when the spec is checked.
    pub fn file(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        Self { name: path.display().to_string(), module: None, content: Content::File(path.into()) }
    }

    /// Text or bytes in memory, which messages call `name`.
    pub fn memory(name: impl Into<String>, content: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), module: None, content: Content::Bytes(content.into()) }
    }

    /// Puts the file's ops in a submodule, which is a namespace of its own.
    #[must_use]
    pub fn in_module(self, module: impl Into<String>) -> Self {
        Self { module: Some(module.into()), ..self }
    }

    pub(crate) fn load(&self) -> io::Result<SourceFile> {
        let bytes = match &self.content {
            Content::File(path) => read_limited(File::open(path)?),
            Content::Bytes(bytes) => read_limited(bytes.as_slice()),
        }?;
        // A byte order mark overrides the encoding named here, and is removed.
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        Ok(SourceFile::new(&self.name, text.into_owned(), malformed))
    }
}

fn read_limited(reader: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    reader.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > MAX_FILE_BYTES {
        let limit = MAX_FILE_BYTES >> 20;
        return Err(io::Error::other(format!("it is larger than {limit} MiB")));
    }
    Ok(bytes)
}

/// A position in the list of loaded files.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FileId(pub usize);

/// A range of bytes in a file's decoded text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Span {
    pub file: FileId,
    pub start: usize,
    pub end: usize,
}

impl Span {
    pub fn new(file: FileId, Range { start, end }: Range<usize>) -> Self {
        Self { file, start, end }
    }

    /// From the start of this span to the end of a later one.
    pub fn to(self, last: Self) -> Self {
        Self { end: last.end.max(self.end), ..self }
    }
}

/// What YAML counts as the end of a line. The parser's positions must agree with ours.
pub(crate) const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];

/// A decoded file, indexed so that no look-up scans a line, however long it is.
pub(crate) struct SourceFile {
    pub name: Arc<str>,
    pub text: String,
    /// Some bytes were not text, and have been replaced with U+FFFD.
    pub malformed: bool,
    line_starts: Vec<usize>,
    /// The offset of each character; `None` for ASCII, where it equals the index.
    char_starts: Option<Vec<usize>>,
}

impl SourceFile {
    fn new(name: &str, text: String, malformed: bool) -> Self {
        let line_ends = text
            .match_indices(LINE_BREAKS)
            .filter(|&(at, _)| !text[at..].starts_with("\r\n"))
            .map(|(at, line_break)| at + line_break.len());
        Self {
            name: name.into(),
            malformed,
            line_starts: std::iter::once(0).chain(line_ends).collect(),
            char_starts: (!text.is_ascii()).then(|| text.char_indices().map(|c| c.0).collect()),
            text,
        }
    }

    pub fn location(&self, offset: usize) -> Location {
        let line = self.line_number(offset);
        let column = self.chars_before(offset) - self.chars_before(self.line_starts[line - 1]) + 1;
        Location { file: Arc::clone(&self.name), line, column }
    }

    /// The inverse of [`Self::location`].
    pub fn offset(&self, line: usize, column: usize) -> Option<usize> {
        let line_start = *self.line_starts.get(line.checked_sub(1)?)?;
        let index = self.chars_before(line_start) + column.checked_sub(1)?;
        match &self.char_starts {
            Some(starts) => starts.get(index).copied(),
            None => (index < self.text.len()).then_some(index),
        }
    }

    /// The line that holds `offset`, without its line break.
    pub fn line_around(&self, offset: usize) -> Range<usize> {
        let line = self.line_number(offset);
        let start = self.line_starts[line - 1];
        let end = self.line_starts.get(line).copied().unwrap_or(self.text.len());
        start..start + self.text[start..end].trim_end_matches(LINE_BREAKS).len()
    }

    fn line_number(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|&start| start <= offset)
    }

    fn chars_before(&self, offset: usize) -> usize {
        let starts = self.char_starts.as_ref();
        starts.map_or(offset, |starts| starts.partition_point(|&start| start < offset))
    }
}
