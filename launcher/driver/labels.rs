//! The tags of `--tag-output`, in Open MPI 5's form.

use std::io::{self, Write};

use daemon::protocol::{Output, Stream};
use rmaps::Proc;

use crate::message::Message;

/// Writes all that goes to one file.
pub struct Labeller {
    tagged: bool,
    /// Whose line the file ends in, if it is unfinished.
    open: Option<(Proc, Stream)>,
}

impl Labeller {
    pub fn new(tagged: bool) -> Self {
        Self { tagged, open: None }
    }

    pub fn write(&mut self, output: &Output, file: &mut impl Write) -> io::Result<()> {
        let author = (output.proc, output.stream);
        if self.tagged {
            if self.open != Some(author) {
                self.close_line(file)?;
            }
            let stream = if output.stream == Stream::Stdout { "stdout" } else { "stderr" };
            let tag = format!("[{},{}]<{stream}>: ", output.proc.job, output.proc.rank);
            for line in output.bytes.split_inclusive(|&byte| byte == b'\n') {
                if self.open.take().is_none() {
                    file.write_all(tag.as_bytes())?;
                }
                file.write_all(line)?;
            }
        } else {
            file.write_all(&output.bytes)?;
        }
        self.open = (!output.bytes.ends_with(b"\n")).then_some(author);
        Ok(())
    }

    /// Puts a message of prun's own on lines of its own.
    pub fn interject(&mut self, message: &Message, file: &mut impl Write) -> io::Result<()> {
        self.close_line(file)?;
        write!(file, "{message}")
    }

    fn close_line(&mut self, file: &mut impl Write) -> io::Result<()> {
        self.open.take().map_or(Ok(()), |_| file.write_all(b"\n"))
    }
}

#[cfg(test)]
mod tests {
    use rmaps::{JobId, Rank};

    use super::*;

    fn written(tagged: bool, pieces: &[(u32, &'static str)]) -> String {
        let (mut labeller, mut file) = (Labeller::new(tagged), Vec::new());
        for &(rank, text) in pieces {
            let output = Output {
                proc: Proc { job: JobId(1), rank: Rank(rank) },
                stream: Stream::Stdout,
                bytes: text.into(),
            };
            labeller.write(&output, &mut file).unwrap();
        }
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn a_line_gets_one_tag_however_it_was_split() {
        assert_eq!(
            written(true, &[(0, "a"), (0, "b\n\n")]),
            "[1,0]<stdout>: ab\n[1,0]<stdout>: \n"
        );
    }

    #[test]
    fn an_interrupted_line_is_closed_only_when_tagged() {
        let pieces = [(0, "a"), (1, "b\n"), (0, "c\n")];
        assert_eq!(
            written(true, &pieces),
            "[1,0]<stdout>: a\n[1,1]<stdout>: b\n[1,0]<stdout>: c\n"
        );
        assert_eq!(written(false, &pieces), "ab\nc\n");
    }
}
