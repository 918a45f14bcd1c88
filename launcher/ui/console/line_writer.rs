//! Writing the lines of many ranks to one file, with a tag before each line.

use std::fmt::Display;
use std::io::{self, Write};

use protocol::{Output, Plan, Stream};
use rmaps::Proc;

use super::fold::Line;
use super::pattern::OutputSource;
use super::{Pattern, Style};

pub struct LineWriter<'a> {
    style: &'a Style,
    /// The rank and stream that wrote the last line, if that line has no newline yet.
    unfinished: Option<(Proc, Stream)>,
}

impl<'a> OutputSource<'a> {
    pub fn of(output: &Output, plan: &'a Plan) -> Self {
        Self { plan, rank: output.proc.rank, stream: output.stream, pid: output.pid }
    }
}

impl<'a> LineWriter<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, unfinished: None }
    }

    fn timestamp(&self, source: OutputSource<'_>) -> Vec<u8> {
        match (self.style.timestamps, &self.style.tag) {
            (true, Some(_)) => Pattern::of("[%t]").fill(source),
            (true, None) => Pattern::of("[%t] ").fill(source),
            (false, _) => Vec::new(),
        }
    }

    pub fn write(&mut self, output: &Output, plan: &Plan, file: &mut impl Write) -> io::Result<()> {
        let source = OutputSource::of(output, plan);
        let mut tag = self.timestamp(source);
        tag.extend(self.style.tag.iter().flat_map(|pattern| pattern.fill(source)));
        self.write_tagged(&tag, (output.proc, output.stream), &output.bytes, file)
    }

    /// Writes a line that several ranks wrote. `output` comes from the first of them.
    pub fn write_folded(
        &mut self,
        line: &Line<'_>,
        output: &Output,
        plan: &Plan,
        file: &mut impl Write,
    ) -> io::Result<()> {
        let mut tag = self.timestamp(OutputSource::of(output, plan));
        write!(tag, "[{}] ", rmaps::RangeSet::from_iter(line.ranks.iter().copied()))?;
        self.write_tagged(&tag, (output.proc, output.stream), line.text, file)
    }

    fn write_tagged(
        &mut self,
        tag: &[u8],
        source: (Proc, Stream),
        bytes: &[u8],
        file: &mut impl Write,
    ) -> io::Result<()> {
        if tag.is_empty() {
            file.write_all(bytes)?;
        } else {
            if self.unfinished != Some(source) {
                self.close_line(file)?;
            }
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                if self.unfinished.take().is_none() {
                    file.write_all(tag)?;
                }
                file.write_all(line)?;
            }
        }
        self.unfinished = (!bytes.ends_with(b"\n")).then_some(source);
        Ok(())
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
        self.unfinished.take().map_or(Ok(()), |_| file.write_all(b"\n"))
    }
}

#[cfg(test)]
mod tests {
    use rmaps::{JobId, Rank};

    use super::*;

    fn written(tagged: bool, pieces: &[(u32, &str)]) -> String {
        let style = Style::default();
        let (mut line_writer, mut file) = (LineWriter::new(&style), Vec::new());
        for &(rank, text) in pieces {
            let tag = if tagged { format!("{rank}: ") } else { String::new() };
            let source = (Proc { job: JobId(1), rank: Rank(rank) }, Stream::Stdout);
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
