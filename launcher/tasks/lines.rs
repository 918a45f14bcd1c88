//! Splits a file or a pipe into tasks, whichever editor saved it.

use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::task::Poll;

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::error::Error;
use super::source::{name_of, unreadable};
use crate::head::Task;

/// A line becomes one argument and one variable, and the kernel limits each of those to 128 KiB.
const MAX_LINE_BYTES: usize = 100_000;

/// The capacity of a pipe.
const READ_SIZE: usize = 64 << 10;

pub(super) struct Lines {
    path: PathBuf,
    input: BufReader<Box<dyn Read>>,
    /// The part of the current line that has been read.
    line: Vec<u8>,
    line_number: u64,
    task_count: u64,
    is_at_end: bool,
}

impl Lines {
    /// Waits for the first byte of `input`. The `path` is for messages.
    pub fn new(path: &Path, input: impl Read + 'static) -> Result<Self, Error> {
        let mut input = BufReader::new(input);
        let first = input.fill_buf().map_err(|it| unreadable(path, it))?.first().copied();
        // The decoder waits for three bytes, which would hold up a first line like "1\n" in a pipe.
        // So it only gets input whose first byte can start a byte-order mark.
        let input: Box<dyn Read> = match first {
            Some(0xEF | 0xFE | 0xFF) => Box::new(
                DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input),
            ),
            Some(_) => Box::new(input),
            None => Box::new(io::empty()),
        };
        Ok(Self {
            path: path.into(),
            input: BufReader::with_capacity(READ_SIZE, input),
            line: Vec::new(),
            line_number: 1,
            task_count: 0,
            is_at_end: false,
        })
    }

    /// The next task, or `None` at the end. Without `may_read` it only uses what has been read
    /// already, and gives `Pending` if there is no whole task in that.
    pub fn next_task(&mut self, may_read: bool) -> Poll<Result<Option<Task>, Error>> {
        while !self.is_at_end {
            if !may_read && self.input.buffer().is_empty() {
                return Poll::Pending;
            }
            if self.extend_line()?
                && let Some(task) = self.finish_line()
            {
                return Poll::Ready(Ok(Some(task)));
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Adds to the current line, with at most one read. Tells whether the line is complete.
    fn extend_line(&mut self) -> Result<bool, Error> {
        let bytes = self.input.fill_buf().map_err(|it| unreadable(&self.path, it))?;
        self.is_at_end = bytes.is_empty();
        let end = memchr::memchr2(b'\n', 0, bytes);
        let line = self.line_number;
        if end.is_some_and(|it| bytes[it] == 0) {
            return Err(Error::NulByte { file: name_of(&self.path), line });
        }
        self.line.extend(&bytes[..end.unwrap_or(bytes.len())]);
        let used = end.map_or(bytes.len(), |it| it + 1);
        self.input.consume(used);
        if self.text().len() > MAX_LINE_BYTES {
            return Err(Error::LongLine { file: name_of(&self.path), line, cap: MAX_LINE_BYTES });
        }
        // Such a file would be one long task, or one comment.
        if self.is_at_end && line == 1 && self.text().contains(&b'\r') {
            return Err(Error::CarriageReturns(name_of(&self.path)));
        }
        Ok(end.is_some() || self.is_at_end)
    }

    /// Returns the current line's task, unless it is blank or a comment, and starts the next line.
    fn finish_line(&mut self) -> Option<Task> {
        let is_task = !matches!(self.line.trim_ascii_start(), [] | [b'#', ..]);
        self.task_count += u64::from(is_task);
        let task = is_task.then(|| Task {
            number: self.task_count,
            line: Some(self.line_number),
            value: OsStr::from_bytes(self.text()).into(),
        });
        self.line.clear();
        self.line_number += 1;
        task
    }

    fn text(&self) -> &[u8] {
        self.line.strip_suffix(b"\r").unwrap_or(&self.line)
    }
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use super::*;

    /// Each task's number, line and escaped value, and then the error if there is one.
    fn read(input: impl Read + 'static) -> Vec<String> {
        let (mut lines, mut found) = (Lines::new("runs".as_ref(), input).unwrap(), Vec::new());
        loop {
            match lines.next_task(true) {
                Poll::Ready(Ok(Some(Task { number, line, value }))) => found.push(format!(
                    "{number} {} {}",
                    line.unwrap(),
                    value.as_bytes().escape_ascii()
                )),
                Poll::Ready(Ok(None)) => return found,
                Poll::Ready(Err(error)) => return [found, vec![error.to_string()]].concat(),
                Poll::Pending => panic!("it was allowed to read"),
            }
        }
    }

    #[test]
    fn files_are_read_as_editors_save_them() {
        let text = "\u{feff}# note\r\n\r\n a # b \r\n \t\n\t# note\né\rx\nlast";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| Vec::from_iter(text.encode_utf16().flat_map(bytes));
        for bytes in
            [text.into(), text[3..].into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            assert_eq!(read(Cursor::new(bytes)), ["1 3  a # b ", r"2 6 \xc3\xa9\rx", "3 7 last"]);
        }
        assert!(read(io::empty()).is_empty());
    }

    #[test]
    fn bytes_that_are_not_utf8_stay_as_they_are() {
        assert_eq!(read(&b"caf\xe9\n"[..]), [r"1 1 caf\xe9"]);
        assert_eq!(read(&b"\xef\xbb\xbfcaf\xe9\n"[..]), [r"1 1 caf\xe9"]);
        assert_eq!(read(&b"\xff\xe9\n"[..]), [r"1 1 \xff\xe9"]);
    }

    #[test]
    fn a_long_line_or_a_nul_byte_ends_the_reading() {
        let longest = "x".repeat(MAX_LINE_BYTES);
        let error = "runs:2: the line is longer than the cap of 100000 bytes";
        let found = read(Cursor::new(format!("{longest}\r\n{longest}x\nb\n")));
        assert_eq!(found, [&format!("1 1 {longest}"), error]);
        assert_eq!(read(b"a\n".chain(io::repeat(b'x'))), ["1 1 a", error]);
        let found = read(b"a\n\nb".chain(io::repeat(0)));
        assert!(
            found.len() == 2 && found[1].starts_with("runs:3: the line has a NUL"),
            "{found:?}"
        );
    }
}
