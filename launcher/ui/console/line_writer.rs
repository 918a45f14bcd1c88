//! Writing the lines of many ranks to one file, with a tag before each line.

use std::fmt::Display;
use std::io::{self, Write};
use std::mem;

use protocol::Stream;
use rmaps::Rank;

use super::fold::Line;
use super::pattern::OutputSource;
use super::{Pattern, Style};

/// Who wrote a line: the numbers of the job or task and of the try, the rank, and the stream.
type Author = ((u64, u32), Rank, Stream);

fn author(source: OutputSource<'_>) -> Author {
    (source.numbers(), source.rank, source.stream)
}

pub struct LineWriter<'a> {
    style: &'a Style,
    /// The last line has no newline yet.
    is_in_line: bool,
    /// The only one who may continue that line, if lines have tags.
    last_author: Option<Author>,
}

impl<'a> LineWriter<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, is_in_line: false, last_author: None }
    }

    fn timestamp(&self, source: OutputSource<'_>) -> Vec<u8> {
        match (self.style.timestamps, &self.style.tag) {
            (true, Some(_)) => Pattern::of("[%t]").fill(source),
            (true, None) => Pattern::of("[%t] ").fill(source),
            (false, _) => Vec::new(),
        }
    }

    pub fn write(
        &mut self,
        source: OutputSource<'_>,
        bytes: &[u8],
        file: &mut impl Write,
    ) -> io::Result<()> {
        let mut tag = self.timestamp(source);
        tag.extend(self.style.tag.iter().flat_map(|pattern| pattern.fill(source)));
        self.write_tagged(&tag, author(source), bytes, file)
    }

    /// Writes a line that several ranks wrote. `source` is the first of them.
    pub fn write_folded(
        &mut self,
        line: &Line<'_>,
        source: OutputSource<'_>,
        file: &mut impl Write,
    ) -> io::Result<()> {
        let mut tag = self.timestamp(source);
        write!(tag, "[{}] ", rmaps::RangeSet::from_iter(line.ranks.iter().copied()))?;
        self.write_tagged(&tag, author(source), line.text, file)
    }

    fn write_tagged(
        &mut self,
        tag: &[u8],
        author: Author,
        bytes: &[u8],
        file: &mut impl Write,
    ) -> io::Result<()> {
        if tag.is_empty() {
            file.write_all(bytes)?;
        } else {
            if self.last_author != Some(author) {
                self.close_line(file)?;
            }
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if !mem::take(&mut self.is_in_line) {
                    file.write_all(tag)?;
                }
                file.write_all(line)?;
            }
        }
        (self.is_in_line, self.last_author) = (!bytes.ends_with(b"\n"), Some(author));
        Ok(())
    }

    /// Writes bytes to which another writer has added the tags already.
    pub fn copy(&mut self, bytes: &[u8], file: &mut impl Write) -> io::Result<()> {
        (self.is_in_line, self.last_author) = (!bytes.ends_with(b"\n"), None);
        file.write_all(bytes)
    }

    pub fn is_in_line(&self) -> bool {
        self.is_in_line
    }

    /// Writes one of prun's own messages, starting on a new line.
    pub fn write_message(
        &mut self,
        message: &impl Display,
        file: &mut impl Write,
    ) -> io::Result<()> {
        self.close_line(file)?;
        write!(file, "{message}")
    }

    pub fn close_line(&mut self, file: &mut impl Write) -> io::Result<()> {
        if mem::take(&mut self.is_in_line) { file.write_all(b"\n") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn written(tagged: bool, pieces: &[(u32, &str)]) -> String {
        let style = Style::default();
        let (mut line_writer, mut file) = (LineWriter::new(&style), Vec::new());
        for &(rank, text) in pieces {
            let tag = if tagged { format!("{rank}: ") } else { String::new() };
            let source = ((1, 1), Rank(rank), Stream::Stdout);
            line_writer.write_tagged(tag.as_bytes(), source, text.as_bytes(), &mut file).unwrap();
        }
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn a_line_gets_one_tag_however_it_was_split() {
        assert_eq!(written(true, &[(0, "a"), (0, "b\n\n")]), "0: ab\n0: \n");
    }

    #[test]
    fn an_interrupted_line_is_closed_only_when_tagged() {
        let pieces = [(0, "a"), (1, "b\n"), (0, "c\n")];
        assert_eq!(written(true, &pieces), "0: a\n1: b\n0: c\n");
        assert_eq!(written(false, &pieces), "ab\nc\n");
    }
}
