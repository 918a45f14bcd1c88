//! The text of errors and warnings. Each says what failed, where and why, and then what to try.

mod crash;
mod failure;
pub mod hang;
mod placement;
pub mod progress;
mod restart;
mod task_summary;

use std::collections::BTreeSet;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write as _};
use std::path::Path;
use std::process;

use prm::hosts::fold;
use protocol::Warning;
use rmaps::{JobId, RangeSet, Rank};

pub use self::failure::Advice;
pub use self::task_summary::TaskSummary;

/// A list that is longer than this ends in "...".
const MAX_LIST_LENGTH: usize = 200;

#[derive(Clone, Debug)]
pub struct Message {
    prefix: &'static str,
    title: String,
    /// The lines below the title.
    lines: Vec<String>,
}

impl Message {
    fn new(prefix: &'static str, title: impl Display) -> Self {
        Self { prefix, title: title.to_string(), lines: Vec::new() }
    }

    pub fn error(title: impl Display) -> Self {
        Self::new("prun: error: ", title)
    }

    pub fn warning(title: impl Display) -> Self {
        Self::new("prun: warning: ", title)
    }

    pub fn note(title: impl Display) -> Self {
        Self::new("prun: ", title)
    }

    pub fn detail(mut self, label: &str, text: impl Display) -> Self {
        let text = text.to_string();
        self.lines.extend((!text.is_empty()).then(|| format!("  {label}: {text}")));
        self
    }

    pub fn hint(self, text: impl Display) -> Self {
        self.detail("hint", text)
    }

    /// The first line of an error, without its prefix.
    pub fn title(&self) -> &str {
        &self.title
    }

    pub fn about_hosts(warning: &Warning, hosts: &[String]) -> Self {
        Self::warning(warning).detail("on", folded(hosts)).hint(warning.hint())
    }

    /// Writes directly to standard error. Use it only when no rank's output is being written there.
    pub fn print(&self) {
        _ = io::stderr().write_all(self.to_string().as_bytes());
    }

    pub fn exit(&self, status: u8) -> ! {
        self.print();
        process::exit(status.into())
    }
}

impl Display for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}{}", self.prefix, Escaped(&self.title))?;
        self.lines.iter().try_for_each(|line| writeln!(f, "{}", Escaped(line)))
    }
}

/// Displays a name, or another program's text, with its control characters escaped. The text then
/// cannot start a new line or send commands to the terminal.
pub struct Escaped<'a>(pub &'a str);

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|it| {
            if it.is_control() { it.escape_default().fmt(f) } else { f.write_char(it) }
        })
    }
}

/// Describes a set of ranks, as in "rank 3 on n1" or "ranks 0-2,7 of spawned job 2 on n[1-2]".
pub fn who(job: JobId, ranks: &BTreeSet<Rank>, hosts: &str) -> String {
    let numbers = shorten(RangeSet::from_iter(ranks.iter().map(|rank| rank.0)).to_string());
    let job = if job == JobId::FIRST { String::new() } else { format!(" of spawned job {job}") };
    format!("rank{} {numbers}{job} on {hosts}", if ranks.len() == 1 { "" } else { "s" })
}

/// A number with its noun, as in "1 task" or "3 tasks".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// A time as in "1:02:03".
pub fn clock_time(seconds: u64) -> String {
    format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60)
}

pub fn folded<'a, S: AsRef<str> + ?Sized + 'a>(hosts: impl IntoIterator<Item = &'a S>) -> String {
    shorten(fold(hosts.into_iter().map(AsRef::as_ref)))
}

/// Adds the file's path to an error.
pub fn with_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::other(format!("{}: {error}", path.display()))
}

pub fn shorten(list: String) -> String {
    match list.char_indices().nth(MAX_LIST_LENGTH) {
        Some((end, _)) => format!("{}...", &list[..end]),
        None => list,
    }
}
