//! The tables of options. They drive parsing, `--help`, the man page and the completions.
//!
//! [`common`] has the options that mean the same in every dialect. The other tables have the options
//! that only some launchers accept, and the options whose meaning differs between launchers.

mod common;
mod debugging;
mod hydra;
mod intel;
mod open_mpi;
mod torchrun;

use std::ffi::{OsStr, OsString};

pub use self::torchrun::COMMON_WITH_TORCHRUN;
use super::dialect::{Dialect, Dialects};
use super::{Error, Options};

pub struct Section {
    pub title: &'static str,
    /// The launchers that have these options.
    pub dialects: Dialects,
    pub rows: &'static [Row],
}

pub struct Row {
    /// The names, without dashes. prun's messages and help use the first one.
    pub names: &'static [&'static str],
    /// The placeholders for the option's values, such as `NAME VALUE`. The option takes one value for
    /// each.
    pub values: &'static str,
    pub help: &'static str,
    pub effect: Effect,
    /// The short `--help` shows this option.
    pub is_common: bool,
}

/// The error completes the sentence "OPTION must be".
pub type Setter = fn(&mut Options, &OsStr) -> Result<(), String>;

pub enum Effect {
    Flag(fn(&mut Options)),
    Text(fn(&mut Options, OsString)),
    Checked(Setter),
    /// Takes the next argument as the value only if the first function accepts it. Otherwise the value
    /// is empty.
    Optional(fn(&str) -> bool, Setter),
    /// Sets a parameter of prun. `{}` stands for the option's value.
    Parameter(&'static str, &'static str),
    /// Sets a variable for all ranks. `{}` stands for the option's value.
    Export(&'static str),
    /// Sets the parameter that the first value names, as `--mca` does.
    AnyParameter,
    /// Prints the page and exits.
    Help(HelpPage),
    Version,
    /// The option is accepted, but there is nothing to apply.
    Nothing,
    /// The option has no effect. prun prints a warning with the row's help, and runs the job.
    Ignored,
    /// The job does not start. The row's help says what to do instead.
    Refused,
}

#[derive(Clone, Copy)]
pub enum HelpPage {
    Short,
    Long,
    Markdown,
}

/// A row that the short `--help` leaves out.
const fn rare(
    names: &'static [&'static str],
    values: &'static str,
    help: &'static str,
    effect: Effect,
) -> Row {
    Row { names, values, help, effect, is_common: false }
}

/// A row that the short `--help` shows.
const fn row(
    names: &'static [&'static str],
    values: &'static str,
    help: &'static str,
    effect: Effect,
) -> Row {
    Row { is_common: true, ..rare(names, values, help, effect) }
}

/// The `values` of an option that takes `NAME VALUE`, or `NAME=VALUE` as one argument.
pub const VARIABLE: &str = "VARIABLE VALUE";

/// Common options that the first release did not have. They must not take over its abbreviations.
const ADDED_LATER: &[&str] = &[
    "run-timeout",
    "hang-timeout",
    "signal-ranks-only",
    "memory-per-rank",
    "pty",
    "xterm",
    "stop-on-exec",
    "stop-in-init",
    "stop-in-app",
    "output-proctable",
    "tasks",
    "array",
    "each",
    "task-log",
    "resume",
    "retries",
    "max-failures",
    "keep-order",
    "max-restarts",
    "no-restart-on",
    "spare-nodes",
    "container",
    "preload-binary",
    "preload-files",
    "ship",
    "collect",
    "node-rank",
    "rdzv-endpoint",
    "rdzv-id",
    "rdzv-secret-file",
];

/// The options that `prun-ctl dvm start` accepts.
#[rustfmt::skip]
pub const FOR_DVMS: &[&str] = &[
    "H", "hosts", "hostfile", "machinefile", "f", "default-hostfile", "use-hwthread-cpus", "mca", "prtemca", "tune",
    "launcher", "launcher-exec", "container", "launch-timeout", "quiet", "allow-run-as-root", "help", "help-all", "version",
];
/// The prefixes of the parameter names that `prun-ctl dvm start` accepts.
pub const PARAMETERS_FOR_DVMS: &[&str] =
    &["prm", "ras", "plm", "oob", "pif", "pdl", "pfexec", "orte", "prte", "routed", "rml", "plog"];

pub fn sections() -> impl Iterator<Item = &'static Section> {
    [
        common::SECTIONS,
        debugging::SECTIONS,
        open_mpi::SECTIONS,
        hydra::SECTIONS,
        intel::SECTIONS,
        torchrun::SECTIONS,
    ]
    .into_iter()
    .flatten()
}

/// Each row, with the launchers that have it. The common rows come first.
pub fn rows() -> impl Iterator<Item = (Dialects, &'static Row)> {
    sections().flat_map(|section| section.rows.iter().map(|row| (section.dialects, row)))
}

/// Returns the full name that `option` stands for, and the first row with that name.
///
/// An abbreviation is looked up among the first release's common options first, and among
/// torchrun's last. So adding an option never changes what an abbreviation means. As for torchrun,
/// underscores may stand for hyphens.
pub fn find(option: &str) -> Result<(&'static str, &'static Row), Error> {
    let given = option.strip_prefix("--").unwrap_or(&option[1..]);
    let names = || {
        rows().flat_map(|(dialects, row)| row.names.iter().map(move |&name| (dialects, name, row)))
    };
    let turn_of = |dialects, name| match dialects {
        Dialects::ALL if !ADDED_LATER.contains(&name) => 0,
        Dialects::TORCHRUN => 2,
        _ => 1,
    };
    let hyphenated = given.replace('_', "-");
    let only_match = |turn| {
        let mut matches = names().filter(|&(dialects, name, _)| {
            (name.starts_with(given) || name.starts_with(&hyphenated))
                && turn_of(dialects, name) == turn
        });
        matches.next().map(|first| matches.all(|it| std::ptr::eq(it.2, first.2)).then_some(first))
    };
    let shortened = || (0..3).find_map(only_match)?;
    let found = names().find(|&(_, name, _)| name == given);
    let found = found.or_else(|| names().find(|&(_, name, _)| name == hyphenated));
    if let Some((_, name, row)) = found.or_else(|| option.starts_with("--").then(shortened)?) {
        return Ok((name, row));
    }
    let distance = |name: &&str| strsim::damerau_levenshtein(name, given);
    let nearest = names().map(|(_, name, _)| name).min_by_key(distance);
    let dashes = &option[..option.len() - given.len()];
    Err(Error::Unknown {
        given: option.to_owned(),
        nearest: nearest
            .filter(|it| distance(it) <= given.len() / 3)
            .map(|it| format!("{dashes}{it}")),
    })
}

/// The row that `dialect` has of its own for this full name, if there is one.
pub fn own_row(name: &str, dialect: Dialect) -> Option<&'static Row> {
    let own = rows().filter(|(dialects, _)| *dialects != Dialects::ALL && dialects.has(dialect));
    own.map(|(_, row)| row).find(|row| row.names.contains(&name))
}

/// The launchers that have an option with this full name.
pub fn dialects_of(name: &str) -> Dialects {
    let having = rows().filter(|(_, row)| row.names.contains(&name));
    having.fold(Dialects::NONE, |all, (dialects, _)| all.or(dialects))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_is_found_with_either_dash() {
        for name in rows().flat_map(|(_, row)| row.names) {
            for dashes in ["-", "--"] {
                assert_eq!(find(&format!("{dashes}{name}")).unwrap().0, *name);
            }
        }
    }

    /// The words of a line are sorted into options and values before its dialect is known.
    #[test]
    fn rows_with_one_name_are_for_different_dialects_and_take_as_many_values() {
        for (index, (dialects, row)) in rows().enumerate() {
            let shares_name = |other: &Row| other.names.iter().any(|it| row.names.contains(it));
            for (others, other) in rows().skip(index + 1).filter(|(_, it)| shares_name(it)) {
                let is_override = dialects == Dialects::ALL && others != Dialects::ALL;
                assert!(is_override || dialects.and(others) == Dialects::NONE, "{:?}", row.names);
                let count = |row: &Row| row.values.split_whitespace().count();
                assert_eq!(count(row), count(other), "{:?}", row.names);
            }
        }
    }

    #[test]
    fn only_a_unique_start_stands_for_a_name() {
        assert_eq!(find("--oversub").unwrap().0, "oversubscribe");
        assert_eq!(find("--gr").unwrap().0, "grace");
        assert_eq!(find("--gtoolf").unwrap().0, "gtoolfile");
        assert!(find("--out").is_err() && find("-oversub").is_err());
    }
}
