//! PMI-1 and PMI-2 on the wire: `key=value` fields, on a socket that the rank inherits.
//!
//! PMI-1 has lines of words, or for a spawn a field on each line. PMI-2 has six digits of length,
//! then fields that each end in a semicolon. Both start with PMI-1's `init`.

use std::fmt::Write;
use std::os::fd::RawFd;

use bytes::{Bytes, BytesMut};
use rmaps::{Block, Layout};

use crate::Malformed;

/// Where a rank finds its socket: above the numbers that shell scripts redirect.
pub const DESCRIPTOR: RawFd = 10;

/// The limits that clients are told, which are also Hydra's.
pub(crate) const MAX_NAME: usize = 256;
pub(crate) const MAX_KEY: usize = 64;
pub(crate) const MAX_VALUE: usize = 1024;
const MAX_MESSAGE: usize = 64 << 10;
const LENGTH_DIGITS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Version {
    #[default]
    One,
    Two,
}

/// Fields in the order in which they came.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Message(pub Vec<(Bytes, Bytes)>);

impl Version {
    /// Takes the next whole message.
    pub fn take(self, input: &mut BytesMut) -> Result<Option<Message>, Malformed> {
        let is_block = input.starts_with(b"mcmd=");
        let length = match self {
            Self::One => {
                let ending: &[u8] = if is_block { b"\nendcmd\n" } else { b"\n" };
                memchr::memmem::find(input, ending).map(|start| start + ending.len())
            }
            Self::Two => match input.get(..LENGTH_DIGITS) {
                Some(digits) => Some(
                    LENGTH_DIGITS
                        + usize::try_from(number(digits).ok_or(Malformed)?)
                            .map_err(|_| Malformed)?,
                ),
                None => None,
            },
        };
        if length.unwrap_or(input.len()) > MAX_MESSAGE {
            return Err(Malformed);
        }
        let Some(bytes) = length
            .filter(|&length| length <= input.len())
            .map(|length| input.split_to(length).freeze())
        else {
            return Ok(None);
        };
        let fields = match self {
            Self::One if is_block => {
                bytes.split(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect()
            }
            Self::One => words(bytes.trim_ascii_end()),
            Self::Two => unescaped(&bytes[LENGTH_DIGITS..]),
        };
        let pair = |field: Vec<u8>| {
            let (at, field) = (memchr::memchr(b'=', &field)?, Bytes::from(field));
            Some((field.slice(..at), field.slice(at + 1..)))
        };
        Ok(Some(Message(fields.into_iter().filter_map(pair).collect())))
    }

    pub fn reply(self, command: &str, is_ok: bool, fields: &[(&str, &[u8])]) -> Bytes {
        let mut bytes = match self {
            Self::One => format!("cmd={command} rc={}", u8::from(!is_ok)).into_bytes(),
            Self::Two => format!("cmd={command}-response;rc={};", u8::from(!is_ok)).into_bytes(),
        };
        for (name, value) in fields {
            bytes.extend(match self {
                Self::One => [b" ", name.as_bytes(), b"=", value].concat(),
                Self::Two => [
                    name.as_bytes(),
                    b"=",
                    &Vec::from_iter(value.split(|&it| it == b';')).join(&b";;"[..]),
                    b";",
                ]
                .concat(),
            });
        }
        match self {
            Self::One => [bytes, b"\n".into()].concat().into(),
            Self::Two => {
                [format!("{:<LENGTH_DIGITS$}", bytes.len()).into_bytes(), bytes].concat().into()
            }
        }
    }
}

/// A value may hold spaces, and so runs to the end of the line.
fn words(line: &[u8]) -> Vec<Vec<u8>> {
    let (words, value) =
        line.split_at(memchr::memmem::find(line, b" value=").unwrap_or(line.len()));
    words
        .split(u8::is_ascii_whitespace)
        .chain([value.trim_ascii_start()])
        .map(<[u8]>::to_vec)
        .collect()
}

/// A semicolon within a field is doubled.
fn unescaped(text: &[u8]) -> Vec<Vec<u8>> {
    let (mut fields, mut field) = (Vec::new(), Vec::new());
    let mut bytes = text.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match byte != b';' || bytes.next_if_eq(&b';').is_some() {
            true => field.push(byte),
            false => fields.push(std::mem::take(&mut field)),
        }
    }
    fields
}

fn number(digits: &[u8]) -> Option<i32> {
    str::from_utf8(digits).ok()?.trim().parse().ok()
}

impl Message {
    pub fn field(&self, name: &str) -> Option<Bytes> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone())
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        number(&self.field(name)?)
    }

    /// The values of `{stem}0`, `{stem}1` and so on.
    pub fn series(&self, stem: &str) -> impl Iterator<Item = Bytes> {
        let is_numbered =
            move |key: &Bytes| key.strip_prefix(stem.as_bytes()).and_then(number).is_some();
        self.0.iter().filter(move |(key, _)| is_numbered(key)).map(|(_, value)| value.clone())
    }
}

/// The value of `PMI_process_mapping`. Where it is too long, MPICH compares host names instead.
pub(crate) fn process_mapping(layout: &Layout) -> Option<String> {
    let shape = |block: &Block| (block.first_node, block.nodes, block.ranks_per_node);
    let shapes = Vec::from_iter(layout.blocks().iter().map(shape));
    let most = MAX_VALUE / "(0,1,1),".len();
    let written = |count: usize| {
        let mut mapping = String::from("(vector");
        for (first, nodes, ranks) in shapes.get(..count).filter(|_| count <= most)? {
            write!(mapping, ",({first},{nodes},{ranks})").ok()?;
        }
        mapping.push(')');
        (mapping.len() < MAX_VALUE).then_some(mapping)
    };
    // MPICH starts over at the end, so one round of a mapping by node will do for it. Intel MPI
    // does not, so that is only for a mapping that is too long.
    let repeats = |&period: &usize| shapes.iter().zip(&shapes[period..]).all(|(a, b)| a == b);
    written(shapes.len()).or_else(|| written((1..=shapes.len().min(most)).find(repeats)?))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn a_value_survives_the_round_trip(value in "[a;= ]{0,9}a") {
            for version in [Version::One, Version::Two] {
                let mut bytes = BytesMut::from(version.reply("get", true, &[("value", value.as_bytes())]));
                prop_assert_eq!(version.take(&mut bytes[..bytes.len() - 1].into()), Ok(None));
                prop_assert_eq!(version.take(&mut bytes).unwrap().unwrap().field("value"), Some(value.clone().into()));
            }
        }
    }
}
