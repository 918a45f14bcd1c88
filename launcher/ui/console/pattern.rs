//! Patterns for tags and file names, such as Hydra's `%r@%h` for the rank and its host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use protocol::{Plan, Stream};
use rmaps::Rank;

/// The letters that may follow `%`. File names cannot use the last two, the process id and the time.
const LETTERS: &[u8] = b"%rRhpgjnsit";

/// A checked pattern: every `%` in it is followed by one of [`LETTERS`].
#[derive(Clone, Debug)]
pub struct Pattern(Vec<u8>);

/// The rank and stream that a line or a file belongs to.
#[derive(Clone, Copy)]
pub struct OutputSource<'a> {
    pub plan: &'a Plan,
    pub rank: Rank,
    pub stream: Stream,
    pub pid: u32,
}

impl Pattern {
    /// The tag that Open MPI 5 uses for `--tag-output`.
    pub const TAG: &str = "[%j,%r]<%s>: ";

    /// A built-in pattern, which needs no check.
    pub fn of(text: &'static str) -> Self {
        Self(text.into())
    }

    pub fn for_tags(text: &OsStr) -> Result<Self, String> {
        Self::parse(text, LETTERS)
    }

    pub fn for_files(text: &OsStr) -> Result<Self, String> {
        Self::parse(text, &LETTERS[..LETTERS.len() - 2])
    }

    fn parse(text: &OsStr, letters: &[u8]) -> Result<Self, String> {
        let mut bytes = text.as_bytes().iter();
        while bytes.any(|&byte| byte == b'%') {
            if bytes.next().is_none_or(|it| !letters.contains(it)) {
                let known = Vec::from_iter(letters.iter().map(|&it| format!("%{}", it as char)));
                return Err(format!("a pattern with any of {}", known.join(" ")));
            }
        }
        Ok(Self(text.as_bytes().into()))
    }

    /// Puts `text` before the pattern. A `%` in `text` is an ordinary character.
    pub fn after(self, text: &OsStr) -> Self {
        let pieces = Vec::from_iter(text.as_bytes().split(|&byte| byte == b'%'));
        Self([pieces.join(&b"%%"[..]), self.0].concat())
    }

    pub fn fill(&self, OutputSource { plan, rank, stream, pid }: OutputSource<'_>) -> Vec<u8> {
        let node = || plan.layout.location(rank).map_or(0, |location| location.node.index());
        let (mut bytes, mut filled) = (self.0.iter(), Vec::new());
        while let Some(&byte) = bytes.next() {
            let Some(letter) = (byte == b'%').then(|| bytes.next()).flatten() else {
                filled.push(byte);
                continue;
            };
            filled.extend(
                match letter {
                    b'r' => rank.to_string(),
                    b'R' => format!("{:01$}", rank.0, plan.layout.size().to_string().len()),
                    b'h' => plan.hosts[node()].clone(),
                    b'p' => node().to_string(),
                    b'g' => (plan.job.0 - 1).to_string(),
                    b'j' => plan.job.to_string(),
                    b'n' => plan.namespace.clone(),
                    b's' => stream.name().into(),
                    b'i' => pid.to_string(),
                    b't' => jiff::Zoned::now().strftime("%a %b %e %H:%M:%S %Y").to_string(),
                    _ => "%".into(),
                }
                .bytes(),
            );
        }
        filled
    }
}
