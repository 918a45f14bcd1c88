//! Patterns for tags and file names, such as Hydra's `%r@%h` for the rank and its host.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use protocol::{Output, Plan, Stream};
use rmaps::Rank;

use crate::head::{TaskOutput, TryId};

/// The letters that may follow `%`. File names cannot use the last two, the process id and the time.
const LETTERS: &[u8] = b"%rRlhpgjnysit";

/// A checked pattern: every `%` in it is followed by one of [`LETTERS`].
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Vec<u8>,
    /// The directory of `--output-filename`. A farm has its own layout below it.
    directory: Option<PathBuf>,
}

/// The rank and stream that a line or a file belongs to.
#[derive(Clone, Copy)]
pub struct OutputSource<'a> {
    pub owner: Owner<'a>,
    pub rank: Rank,
    pub stream: Stream,
    pub pid: u32,
}

/// The job or the try that a rank is part of.
#[derive(Clone, Copy)]
pub enum Owner<'a> {
    Job(&'a Plan),
    Try { id: TryId, host: &'a str },
}

impl<'a> OutputSource<'a> {
    pub fn of(output: &Output, plan: &'a Plan) -> Self {
        Self {
            owner: Owner::Job(plan),
            rank: output.proc.rank,
            stream: output.stream,
            pid: output.pid,
        }
    }

    pub fn of_task(output: &'a TaskOutput) -> Self {
        let owner = Owner::Try { id: output.id, host: &output.host };
        Self { owner, rank: output.rank.unwrap_or(Rank(0)), stream: output.stream, pid: output.pid }
    }

    /// The number of the job or task, and that of the try.
    pub fn numbers(&self) -> (u64, u32) {
        match self.owner {
            Owner::Job(plan) => (plan.job.0.into(), 1),
            Owner::Try { id, .. } => (id.task, id.number),
        }
    }

    /// The rank's number among its job's ranks on its node. In a farm it is the rank itself.
    pub fn local_rank(&self) -> u32 {
        let Owner::Job(plan) = self.owner else { return self.rank.0 };
        let on_node = plan.layout.location(self.rank).map(|it| plan.layout.locations_on(it.node));
        on_node.into_iter().flatten().take_while(|it| it.rank != self.rank).count() as u32
    }

    fn value(&self, letter: u8) -> String {
        let node = |plan: &Plan| plan.layout.location(self.rank).map_or(0, |it| it.node.index());
        match (letter, self.owner) {
            (b'R', Owner::Job(plan)) => {
                format!("{:01$}", self.rank.0, plan.layout.size().to_string().len())
            }
            (b'r' | b'R', _) => self.rank.to_string(),
            (b'l', _) => self.local_rank().to_string(),
            (b'h', Owner::Job(plan)) => plan.hosts[node(plan)].clone(),
            (b'p', Owner::Job(plan)) => node(plan).to_string(),
            (b'h' | b'p', Owner::Try { host, .. }) => host.into(),
            (b'n', Owner::Job(plan)) => plan.namespace.clone(),
            (b'j' | b'n', _) => self.numbers().0.to_string(),
            (b'g', _) => (self.numbers().0 - 1).to_string(),
            (b'y', _) => self.numbers().1.to_string(),
            (b's', _) => self.stream.name().into(),
            (b'i', _) => self.pid.to_string(),
            (b't', _) => jiff::Zoned::now().strftime("%a %b %e %H:%M:%S %Y").to_string(),
            _ => "%".into(),
        }
    }
}

impl Pattern {
    /// The tag that Open MPI 5 uses for `--tag-output`.
    pub const TAG: &str = "[%j,%r]<%s>: ";

    /// A built-in pattern, which needs no check.
    pub fn of(text: &'static str) -> Self {
        Self { text: text.into(), directory: None }
    }

    /// The files of `--output-filename`.
    pub fn in_directory(directory: &OsStr, has_job: bool) -> Self {
        let below = if has_job { "/%j/rank.%R/%s" } else { "/rank.%R/%s" };
        Self { directory: Some(directory.into()), ..Self::of(below).after(directory) }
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
        Ok(Self { text: text.as_bytes().into(), directory: None })
    }

    /// Puts `text` before the pattern. A `%` in `text` is an ordinary character.
    pub fn after(self, text: &OsStr) -> Self {
        let pieces = Vec::from_iter(text.as_bytes().split(|&byte| byte == b'%'));
        Self { text: [pieces.join(&b"%%"[..]), self.text].concat(), ..self }
    }

    pub(super) fn directory(&self) -> Option<&Path> {
        self.directory.as_deref()
    }

    /// Whether the pattern gives each job or task a text of its own.
    pub(super) fn names_the_task(&self) -> bool {
        let mut bytes = self.text.iter();
        while bytes.any(|&byte| byte == b'%') {
            if matches!(bytes.next(), Some(b'j' | b'g' | b'n')) {
                return true;
            }
        }
        false
    }

    /// Most tasks have only rank 0, so a tag that starts with just the rank gets the task too.
    pub(super) fn for_tasks(self) -> Self {
        match self.text.strip_prefix(b"[%r]") {
            Some(rest) if !self.names_the_task() => {
                Self { text: [b"[%j,%r]", rest].concat(), ..self }
            }
            _ => self,
        }
    }

    pub fn fill(&self, source: OutputSource<'_>) -> Vec<u8> {
        let (mut bytes, mut filled) = (self.text.iter(), Vec::new());
        while let Some(&byte) = bytes.next() {
            match (byte == b'%').then(|| bytes.next()).flatten() {
                Some(&letter) => filled.extend(source.value(letter).bytes()),
                None => filled.push(byte),
            }
        }
        filled
    }
}
