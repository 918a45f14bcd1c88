//! The options for debugging, and which other options they exclude.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use mca::Value;
use protocol::Hold;
use rmaps::{RangeSet, Rank};

use super::error::Error;
use super::values::{ParseResult, parsed};
use crate::request::Readers;

#[derive(Debug, Default)]
pub struct DebugOptions {
    pub gdb: Option<Gdb>,
    pub hold: Option<Hold>,
    /// The rank of `--pty`.
    pub pty: Option<Rank>,
    pub xterm: Option<Xterm>,
    /// Where `--output-proctable` writes.
    pub table_file: Option<PathBuf>,
}

/// The gdb that `--gdb` runs for each rank.
#[derive(Debug, Default)]
pub struct Gdb {
    /// Its name, perhaps with options. `None` means plain `gdb`.
    command: Option<Vec<OsString>>,
    more_options: Vec<OsString>,
}

impl Gdb {
    pub fn words(self) -> Vec<OsString> {
        [self.command.unwrap_or_else(|| vec!["gdb".into()]), self.more_options].concat()
    }
}

#[derive(Debug)]
pub struct Xterm {
    /// `None` means all ranks.
    pub ranks: Option<RangeSet>,
    /// The windows stay open after the job, until the user closes them.
    pub stay: bool,
}

impl DebugOptions {
    pub(super) fn use_gdb(&mut self) {
        self.gdb.get_or_insert_default();
    }

    /// In Open MPI the value may also name an MPIR debugger, with `@mpirun@` for the launcher.
    pub(super) fn set_debugger(&mut self, value: &OsStr) -> ParseResult {
        let is_gdb = |words: &Vec<OsString>| {
            let name = words.first().and_then(|it| Path::new(it).file_name());
            name.is_some_and(|it| it.to_string_lossy().contains("gdb"))
                && !value.to_string_lossy().contains("@mpirun")
        };
        let words = Vec::parse(value).filter(is_gdb);
        let expected =
            "a gdb, such as cuda-gdb (start any other debugger with prun as its program)";
        self.gdb.get_or_insert_default().command = Some(words.ok_or(expected)?);
        Ok(())
    }

    pub(super) fn add_gdb_options(&mut self, value: &OsStr) -> ParseResult {
        let words = Vec::<OsString>::parse(value).ok_or("options whose quotes are closed")?;
        self.gdb.get_or_insert_default().more_options.extend(words);
        Ok(())
    }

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
    pub(super) fn given(&self) -> [(&'static str, bool); 7] {
        [
            ("--gdb", self.gdb.is_some()),
            ("--stop-on-exec", self.hold == Some(Hold::Exec)),
            ("--stop-in-init", self.hold == Some(Hold::Init)),
            ("--stop-in-app", matches!(self.hold, Some(Hold::App(_)))),
            ("--output-proctable", self.table_file.is_some()),
            ("--pty", self.pty.is_some()),
            ("--xterm", self.xterm.is_some()),
        ]
    }

    pub(super) fn check(&self, stdin: Option<&Readers>, may_restart: bool) -> Result<(), Error> {
        // The prompt reads standard input, holds the ranks itself, and lasts for one try.
        let against_gdb = [
            ("--stdin", stdin.is_some_and(|it| *it != Readers::None)),
            ("--max-restarts", may_restart),
        ];
        let fits_gdb = ["--gdb", "--stop-on-exec", "--output-proctable", "--xterm"];
        let mut others = self.given().into_iter().chain(against_gdb);
        if self.gdb.is_some()
            && let Some((other, _)) =
                others.find(|(it, is_given)| *is_given && !fits_gdb.contains(it))
        {
            return Err(Error::Contradiction("--gdb", other));
        }
        match self.pty {
            Some(_) if self.xterm.is_some() => Err(Error::Contradiction("--pty", "--xterm")),
            Some(_) if stdin.is_some() => Err(Error::Contradiction("--pty", "--stdin")),
            _ => Ok(()),
        }
    }
}
