//! PMI-1 on the wire: lines of `key=value` words, on a socket that the rank inherits.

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

/// Takes the next whole message. One that starts with `mcmd=` runs over lines, until `endcmd`.
pub(crate) fn take_message(input: &mut BytesMut) -> Result<Option<Message>, Malformed> {
    let ending: &[u8] = if input.starts_with(b"mcmd=") { b"\nendcmd\n" } else { b"\n" };
    match memchr::memmem::find(input, ending) {
        Some(length @ ..=MAX_MESSAGE) => {
            Ok(Some(Message(input.split_to(length + ending.len()).freeze())))
        }
        None if input.len() <= MAX_MESSAGE => Ok(None),
        _ => Err(Malformed),
    }
}

#[derive(Debug)]
pub(crate) struct Message(Bytes);

impl Message {
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        let mut words = self.0.split(u8::is_ascii_whitespace);
        words.find_map(|word| word.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    pub fn number(&self, name: &str) -> Option<i32> {
        str::from_utf8(self.field(name)?).ok()?.parse().ok()
    }

    /// A field that may hold spaces, and so runs to the end of the line.
    pub fn last_field(&self, name: &str) -> Option<&[u8]> {
        let start = memchr::memmem::find(&self.0, format!(" {name}=").as_bytes())?;
        Some(self.0[start + name.len() + 2..].trim_ascii_end())
    }
}

/// The value of `PMI_process_mapping`. Where it is too long, MPICH compares host names instead.
pub(crate) fn process_mapping(layout: &Layout) -> Option<String> {
    let shape = |block: &Block| (block.first_node, block.nodes, block.ranks_per_node);
    let shapes = Vec::from_iter(layout.blocks().iter().map(shape));
    // MPICH starts over at the end, so one round of a mapping by node will do.
    let repeats = |&period: &usize| shapes.iter().zip(&shapes[period..]).all(|(a, b)| a == b);
    let period = (1..=shapes.len().min(MAX_VALUE / "(0,1,1),".len())).find(repeats)?;
    let mut mapping = String::from("(vector");
    for (first, nodes, ranks) in &shapes[..period] {
        write!(mapping, ",({first},{nodes},{ranks})").ok()?;
    }
    mapping.push(')');
    (mapping.len() < MAX_VALUE).then_some(mapping)
}
