//! The options for debugging, and which other options they exclude.

use std::ffi::OsStr;
use std::path::PathBuf;

use protocol::Hold;
use rmaps::{RangeSet, Rank};

use super::error::Error;
use super::values::{ParseResult, parsed};

#[derive(Debug, Default)]
pub struct DebugOptions {
    pub hold: Option<Hold>,
    /// The rank of `--pty`.
    pub pty: Option<Rank>,
    pub xterm: Option<Xterm>,
    /// Where `--output-proctable` writes.
    pub table_file: Option<PathBuf>,
}

#[derive(Debug)]
pub struct Xterm {
    /// `None` means all ranks.
    pub ranks: Option<RangeSet>,
    /// The windows stay open after the job, until the user closes them.
    pub stay: bool,
}

impl DebugOptions {
    /// Open MPI's syntax: ranks or -1 for all, and then `!` to keep the windows.
    pub(super) fn set_xterm(&mut self, value: &OsStr) -> ParseResult {
        let parse = |text: &str| {
            let ranks = match text.trim_end_matches('!') {
                "-1" | "all" => None,
                ranks => Some(RangeSet::parse(ranks)?),
            };
            Some(Xterm { ranks, stay: text.ends_with('!') })
        };
        parsed(value, parse, "ranks, as in 0,4-7, or all").map(|it| self.xterm = Some(it))
    }

    pub(super) fn set_table_file(&mut self, value: &OsStr) {
        self.table_file = Some(if value.is_empty() { "-".into() } else { value.into() });
    }

    pub(super) fn hold_in_program(&mut self, point: &OsStr) {
        self.hold = Some(Hold::App((!point.is_empty()).then(|| point.display().to_string())));
    }

    /// The options that a farm cannot serve, each with whether it was given.
    pub(super) fn given(&self) -> [(&'static str, bool); 6] {
        [
            ("--stop-on-exec", self.hold == Some(Hold::Exec)),
            ("--stop-in-init", self.hold == Some(Hold::Init)),
            ("--stop-in-app", matches!(self.hold, Some(Hold::App(_)))),
            ("--output-proctable", self.table_file.is_some()),
            ("--pty", self.pty.is_some()),
            ("--xterm", self.xterm.is_some()),
        ]
    }

    pub(super) fn check(&self, has_stdin_option: bool) -> Result<(), Error> {
        match self.pty {
            Some(_) if self.xterm.is_some() => Err(Error::Contradiction("--pty", "--xterm")),
            Some(_) if has_stdin_option => Err(Error::Contradiction("--pty", "--stdin")),
            _ => Ok(()),
        }
    }
}
