//! `--xml`: the ranks' output as one XML document, with an element for each line.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::fd::AsFd;
use std::path::Path;

use protocol::Output;

use super::replace;
use super::stdio::Blocking;
use crate::message::naming;

pub struct Document(BufWriter<Blocking<File>>);

impl Document {
    /// Starts the document in the file at `path`, or on standard output.
    pub fn start(path: Option<&Path>) -> io::Result<Self> {
        let file = match path {
            Some(path) => replace(path).map_err(|error| naming(path, error))?,
            None => io::stdout().as_fd().try_clone_to_owned()?.into(),
        };
        let mut out = BufWriter::new(Blocking(file));
        writeln!(out, "<mpirun>").map(|()| Self(out))
    }

    pub fn write(&mut self, output: &Output) -> io::Result<()> {
        let (name, rank) = (output.stream.name(), output.proc.rank);
        for line in String::from_utf8_lossy(&output.bytes).split_inclusive('\n') {
            writeln!(self.0, "<{name} rank=\"{rank}\">{}</{name}>", escaped(line))?;
        }
        self.0.flush()
    }

    pub fn end(&mut self) -> io::Result<()> {
        writeln!(self.0, "</mpirun>").and_then(|()| self.0.flush())
    }
}

/// XML has no way to write most control characters, so those are replaced.
fn escaped(text: &str) -> String {
    let letter = |letter: char| match letter {
        '&' => "&amp;".into(),
        '<' => "&lt;".into(),
        '>' => "&gt;".into(),
        '\t' | '\n' | '\r' => format!("&#{:03};", letter as u32),
        ..' ' | '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.into(),
        _ => letter.to_string(),
    };
    text.chars().map(letter).collect()
}
