//! gdb's machine interface (MI): reading its output line by line, and quoting commands for it.

use serde_json::{Map, Value};

/// The records that we read are nested a few levels deep.
const MAX_DEPTH: usize = 32;

/// One line of gdb's output. A token is the number in front of the command that it answers.
#[derive(Debug, PartialEq)]
pub enum Record {
    /// Text for the user. It need not end with a line.
    Text(String),
    Done {
        token: u32,
        results: Value,
    },
    Error {
        token: u32,
        message: String,
    },
    /// The process runs. There is a token if this is the answer to a command.
    Running {
        token: Option<u32>,
    },
    Stopped(Value),
    ProcessAdded,
    ProcessGone,
    Other,
}

/// The MI command that runs a line as gdb's own prompt would.
pub fn console(line: &str) -> String {
    format!("-interpreter-exec console \"{}\"", line.replace('\\', "\\\\").replace('"', "\\\""))
}

/// `line` has no newline. What is not MI, such as the output of `shell`, is text.
pub fn parse(line: &[u8]) -> Record {
    record(line).unwrap_or_else(|| Record::Text(format!("{}\n", String::from_utf8_lossy(line))))
}

fn record(line: &[u8]) -> Option<Record> {
    let (digits, rest) = line.split_at(line.iter().position(|it| !it.is_ascii_digit())?);
    let token = str::from_utf8(digits).ok()?.parse().ok();
    if let [b'~' | b'@' | b'&', text @ ..] = line {
        return Reader(text).string().map(Record::Text);
    }
    let (class, rest) = rest.split_at(rest.iter().position(|&it| it == b',').unwrap_or(rest.len()));
    let results = || Reader(rest).fields(0);
    Some(match (class, token) {
        (b"^done", Some(token)) => Record::Done { token, results: results().unwrap_or_default() },
        (b"^error", Some(token)) => {
            Record::Error { token, message: results()?["msg"].as_str()?.to_owned() }
        }
        (b"^running", _) => Record::Running { token },
        // The record for a single thread only says that the thread is new.
        (b"*running", _) if results()?["thread-id"] == "all" => Record::Running { token: None },
        (b"*stopped", _) => Record::Stopped(results().unwrap_or_default()),
        (b"=thread-group-started", _) => Record::ProcessAdded,
        (b"=thread-group-exited", _) => Record::ProcessGone,
        (b"(gdb) " | [b'^' | b'*' | b'=', b'a'..=b'z', ..], _) => Record::Other,
        _ => return None,
    })
}

/// The part of a line that is still to be read.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn next_if(&mut self, accept: impl Fn(u8) -> bool) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| accept(**first))?;
        self.0 = rest;
        Some(first)
    }

    fn skip(&mut self, byte: u8) -> bool {
        self.next_if(|it| it == byte).is_some()
    }

    /// Reads `NAME=`, if it is there.
    fn name(&mut self) -> String {
        let letters = std::iter::from_fn(|| self.next_if(|it| !b"=\"{[".contains(&it)));
        let name = letters.map(char::from).collect();
        self.skip(b'=');
        name
    }

    /// Named values, up to a closing brace or the end of the line.
    fn fields(&mut self, depth: usize) -> Option<Value> {
        let mut fields = Map::new();
        while !self.0.is_empty() && !self.skip(b'}') {
            self.skip(b',');
            fields.insert(self.name(), self.value(depth)?);
        }
        Some(fields.into())
    }

    fn value(&mut self, depth: usize) -> Option<Value> {
        if depth > MAX_DEPTH {
            None
        } else if self.skip(b'{') {
            self.fields(depth + 1)
        } else if self.skip(b'[') {
            let mut items = Vec::new();
            while !self.skip(b']') {
                self.skip(b',');
                // The items of a list have no name, or all the same one.
                self.name();
                items.push(self.value(depth + 1)?);
            }
            Some(items.into())
        } else {
            self.string().map(Value::from)
        }
    }

    /// A string in C's syntax.
    fn string(&mut self) -> Option<String> {
        self.skip(b'"').then_some(())?;
        let mut bytes = Vec::new();
        while !self.skip(b'"') {
            let byte = self.next_if(|_| true)?;
            bytes.push(if byte == b'\\' { self.escaped()? } else { byte });
        }
        Some(String::from_utf8_lossy(&bytes).into_owned())
    }

    fn escaped(&mut self) -> Option<u8> {
        Some(match self.next_if(|_| true)? {
            first @ b'0'..=b'3' => {
                let digits = (0..2).map_while(|_| self.next_if(|it| matches!(it, b'0'..=b'7')));
                digits.fold(first - b'0', |sum, digit| sum * 8 + (digit - b'0'))
            }
            b'a' => 0x07,
            b'b' => 0x08,
            b'e' => 0x1b,
            b'f' => 0x0c,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            other => other,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn results_are_nested_lists_and_tuples() {
        assert_eq!(
            parse(br#"7^done,stack=[frame={func="f",args=[]},frame={func="a,}"}],ids=["1","2"]"#),
            Record::Done {
                token: 7,
                results: json!({"stack": [{"func": "f", "args": []}, {"func": "a,}"}], "ids": ["1", "2"]})
            }
        );
    }

    #[test]
    fn text_is_unescaped_and_other_lines_are_text_too() {
        assert_eq!(parse(br#"~"\"\303\251\\\t\n""#), Record::Text("\"é\\\t\n".into()));
        assert_eq!(parse(b"12 files"), Record::Text("12 files\n".into()));
        assert_eq!(parse(b"(gdb) "), Record::Other);
    }

    #[test]
    fn a_command_keeps_its_quotes() {
        assert_eq!(console(r#"printf "a\n""#), r#"-interpreter-exec console "printf \"a\\n\"""#);
    }

    #[test]
    fn a_line_that_is_cut_short_or_too_deep_has_no_results() {
        for rest in ["a=[\"1\",".to_owned(), "a=\"1".into(), format!("a={}", "[".repeat(99_999))] {
            let record = parse(format!("1^done,{rest}").as_bytes());
            assert_eq!(record, Record::Done { token: 1, results: Value::Null });
        }
    }
}
