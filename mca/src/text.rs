//! Reading the text files that users write by hand.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Large enough for a rankfile of a million lines.
const MAX_FILE_MIB: u64 = 64;

/// Reads a text file, whichever editor saved it. Every line of the result ends in a plain `\n`.
pub fn read(path: &Path) -> io::Result<String> {
    let cap = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)?.take(cap + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > cap {
        return Err(io::Error::other(format!("it is longer than the cap of {MAX_FILE_MIB} MiB")));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Removes `#`, `//` and `/* */` comments, without changing line numbers. The error is the line
/// number of a `/*` that is never closed.
pub fn without_comments(text: &str) -> Result<String, usize> {
    let (mut kept, mut open) = (String::new(), None);
    for (number, line) in (1..).zip(text.lines()) {
        let mut letters = line.chars().peekable();
        while let Some(letter) = letters.next() {
            match (letter, letters.peek(), open) {
                ('#', _, None) | ('/', Some('/'), None) => break,
                ('/', Some('*'), None) | ('*', Some('/'), Some(_)) => {
                    open = open.xor(Some(number));
                    letters.next();
                    kept.push(' ');
                }
                (_, _, None) => kept.push(letter),
                (_, _, Some(_)) => {}
            }
        }
        kept.push('\n');
    }
    open.map_or(Ok(kept), Err)
}
