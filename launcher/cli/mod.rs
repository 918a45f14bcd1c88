//! The command line, in the dialects of Open MPI 4, Open MPI 5 and Hydra.
//!
//! One [`table`] drives parsing, `--help` and the reference page. Every option takes one dash or
//! two, its first value may follow `=`, and with two dashes it may be cut short.

mod help;
pub mod manual;
mod table;
mod values;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::iter::{self, Peekable};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pfexec::Signal;
use rmaps::Topology;

use self::table::{Effect, Row, rows};
pub use self::values::seconds;
use crate::console::Style;
use crate::display::Views;
use crate::spec::Readers;

#[derive(Debug, Default)]
pub struct Options {
    /// At least one.
    pub programs: Vec<Program>,
    /// The one whose options are being read.
    program: Program,
    appfile: Option<PathBuf>,
    pub parameters: Vec<mca::Entry>,
    /// Those that options stand for, each with the program before which it was given.
    shorthands: HashMap<&'static str, (usize, OsString)>,
    pub tune: Vec<PathBuf>,
    /// For all programs.
    pub exports: Vec<OsString>,
    pub prefix: Option<PathBuf>,
    pub rank_map: Option<Vec<usize>>,
    pub stdin: Option<Readers>,
    pub grace: Option<Duration>,
    pub launch_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub signal: Option<(Signal, Duration)>,
    pub keep_going: bool,
    pub wants_stacks: bool,
    pub report: Option<PathBuf>,
    /// The persistent set to run on. With no name, the only one.
    pub set: Option<Option<String>>,
    pub style: Style,
    pub views: Views,
    pub topology: Option<Arc<Topology>>,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    pub hosts: Vec<String>,
    /// Those are the command line's, which all lines of an appfile have between them.
    pub shares_hosts: bool,
    pub hostfile: Option<PathBuf>,
    /// The hosts were given in Hydra's words, where a count is no limit.
    pub hydra_hosts: bool,
    /// So was the count per node.
    pub hydra_count: bool,
    pub exports: Vec<OsString>,
    pub wdir: Option<PathBuf>,
    pub path: Option<OsString>,
    pub process_set: Option<String>,
    pub command: Vec<OsString>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No mistake: the user asked for this text.
    #[error("{0}")]
    Answer(String),
    #[error("there is no option {given}")]
    Unknown { given: String, nearest: Option<&'static str> },
    #[error("prun does not serve {option}")]
    Refused { option: String, instead: &'static str },
    #[error("{option} needs {}", if values.is_empty() { "no value" } else { values })]
    Values { option: String, values: &'static str },
    #[error("{option} must be {expected}, not {value:?}")]
    BadValue { option: String, value: String, expected: String },
    #[error("{0} holds for the whole job, so it cannot differ between programs")]
    JobWide(String),
    #[error("{0} is for a job, and a persistent set would not pass it on")]
    ForJobs(String),
    #[error("no program to run{0}")]
    NoProgram(&'static str),
    #[error("an appfile names all the programs, so no other program or appfile can be given")]
    BesideAppfile,
    #[error("cannot read the appfile {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{}:{}: {}", .0.display(), .1, .2)]
    Line(PathBuf, usize, Box<Error>),
    #[error(transparent)]
    Parameter(#[from] mca::Error),
}

pub fn parse(arguments: Vec<OsString>) -> Result<Options, Error> {
    let mut options = Options::default();
    options.read_programs(arguments, &Program::default())?;
    if let Some(path) = options.appfile.take() {
        options.read_appfile(&path)?;
    }
    if options.programs.is_empty() { Err(Error::NoProgram("")) } else { Ok(options) }
}

/// A persistent set takes only what finds hosts and starts daemons. Its jobs would not get the rest.
pub fn parse_for_set(arguments: &[OsString]) -> Result<Options, Error> {
    let (mut options, mut words) = (Options::default(), arguments.iter().cloned().peekable());
    while let Some(word) = words.next() {
        let (option, attached) = split(&word);
        let row = option.starts_with('-').then(|| find(&option)).transpose()?;
        let Some(row) = row.filter(|row| table::FOR_SETS.contains(&row.names[0])) else {
            return Err(Error::ForJobs(option));
        };
        if let (Effect::AnyParameter, Some(name)) =
            (&row.effect, attached.or(words.peek().map(OsString::as_os_str)))
            && !table::PARAMETERS_FOR_SETS
                .iter()
                .any(|it| name.as_bytes().starts_with(it.as_bytes()))
        {
            return Err(Error::ForJobs(format!("{option} {}", name.display())));
        }
        options.read_option(&word, &mut words)?;
    }
    options.programs.push(std::mem::take(&mut options.program));
    Ok(options)
}

impl Options {
    /// Each program starts with the options of `shared`.
    fn read_programs(&mut self, words: Vec<OsString>, shared: &Program) -> Result<(), Error> {
        let mut words = words.into_iter().peekable();
        loop {
            self.program = shared.clone();
            self.read_options(&mut words)?;
            let literal = words.next_if_eq("--").is_some();
            self.program
                .command
                .extend(iter::from_fn(|| words.next_if(|word| literal || word != ":")));
            match (self.program.command.is_empty(), &self.appfile) {
                (true, Some(_)) if self.programs.is_empty() && words.peek().is_none() => {
                    return Ok(());
                }
                (_, Some(_)) => return Err(Error::BesideAppfile),
                (true, None) => {
                    return Err(Error::NoProgram(if self.programs.is_empty() {
                        ""
                    } else {
                        " after ':'"
                    }));
                }
                (false, None) => self.programs.push(std::mem::take(&mut self.program)),
            }
            if words.next().is_none() {
                return Ok(());
            }
        }
    }

    /// Each line is a program. As under the other launchers, quotes are ordinary characters.
    fn read_appfile(&mut self, path: &Path) -> Result<(), Error> {
        let text = mca::text::read(path).map_err(|error| Error::Unreadable(path.into(), error))?;
        let mut shared = std::mem::take(&mut self.program);
        let hosts = std::mem::take(&mut shared.hosts);
        for (number, line) in (1..).zip(text.lines()) {
            let mut words: Vec<_> = line
                .split_whitespace()
                .take_while(|word| !word.starts_with('#'))
                .map(OsString::from)
                .collect();
            // Lines are often cut from a command line, after the colon.
            let is_literal = words.iter().any(|word| word == "--");
            words.pop_if(|last| last == ":" && !is_literal);
            let read = match words.is_empty() {
                true => Ok(()),
                false => self
                    .read_programs(words, &shared)
                    .and(self.appfile.take().map_or(Ok(()), |_| Err(Error::BesideAppfile))),
            };
            read.map_err(|error| Error::Line(path.into(), number, error.into()))?;
        }
        for program in self.programs.iter_mut().filter(|it| it.hosts.is_empty()) {
            (program.hosts, program.shares_hosts) = (hosts.clone(), true);
        }
        Ok(())
    }

    fn read_options(
        &mut self,
        words: &mut Peekable<impl Iterator<Item = OsString>>,
    ) -> Result<(), Error> {
        while let Some(word) =
            words.next_if(|word| word.as_bytes().starts_with(b"-") && word != "--")
        {
            self.read_option(&word, words)?;
        }
        Ok(())
    }

    fn read_option(
        &mut self,
        word: &OsStr,
        rest: &mut Peekable<impl Iterator<Item = OsString>>,
    ) -> Result<(), Error> {
        let (option, attached) = split(word);
        let row = find(&option)?;
        let mut values = Vec::from_iter(attached.map(OsStr::to_owned));
        let mut wanted = row.values.split_whitespace().count();
        values.extend(rest.by_ref().take(wanted.min(1).saturating_sub(values.len())));
        // Hydra takes both `-genv A 1` and `-genv A=1`.
        if row.values == table::VARIABLE
            && values.first().is_some_and(|it| it.as_bytes().contains(&b'='))
        {
            wanted = 1;
        }
        values.extend(rest.by_ref().take(wanted.saturating_sub(values.len())));

        let value = values.join(OsStr::new("="));
        match row.effect {
            Effect::Refused(instead) => return Err(Error::Refused { option, instead }),
            _ if values.len() != wanted => {
                return Err(Error::Values { option, values: row.values });
            }
            Effect::Answer(text) => return Err(Error::Answer(text())),
            Effect::Nothing => {}
            Effect::Flag(set) => set(self),
            Effect::Text(set) => set(self, value),
            Effect::Checked(set) => set(self, &value).map_err(|expected| Error::BadValue {
                option,
                value: value.display().to_string(),
                expected,
            })?,
            Effect::AnyParameter => {
                let option = format!("--{}", row.names[0]);
                self.parameters.push(mca::Entry::from_option(
                    &option,
                    &values[0].to_string_lossy(),
                    &values[1],
                )?);
            }
            Effect::Parameter(name, template) => {
                let pieces = Vec::from_iter(template.split("{}").map(OsStr::new));
                self.set_for_all(&option, name, pieces.join(&*value))?;
            }
        }
        Ok(())
    }

    /// Such an option holds for the whole job. Qualifiers alone, as in `:OVERSUBSCRIBE`, add to an earlier value.
    fn set_for_all(
        &mut self,
        option: &str,
        name: &'static str,
        mut value: OsString,
    ) -> Result<(), Error> {
        match self.shorthands.get(name) {
            Some((program, earlier)) if *program < self.programs.len() && *earlier != value => {
                return Err(Error::JobWide(option.into()));
            }
            Some((_, earlier)) if value.as_bytes().starts_with(b":") && *earlier != value => {
                value = [earlier.clone(), value].join(OsStr::new(""))
            }
            _ => {}
        }
        self.shorthands.insert(name, (self.programs.len(), value.clone()));
        self.set(option, name, value);
        Ok(())
    }

    /// An option that stands for a parameter replaces an earlier one that stands for the same.
    fn set(&mut self, option: &str, name: &'static str, value: impl Into<OsString>) {
        self.parameters.retain(|entry| !entry.is_shorthand_for(name));
        self.parameters.extend(mca::Entry::from_option(option, name, value));
    }
}

/// `--np=2` and `-n2` as the option and its value.
fn split(word: &OsStr) -> (String, Option<&OsStr>) {
    let bytes = word.as_bytes();
    let (option, value) = match (bytes, bytes.iter().position(|&byte| byte == b'=')) {
        (_, Some(at)) => (&bytes[..at], Some(&bytes[at + 1..])),
        ([b'-', _, digits @ ..], _) if digits.first().is_some_and(u8::is_ascii_digit) => {
            (&bytes[..2], Some(digits))
        }
        _ => (bytes, None),
    };
    (String::from_utf8_lossy(option).into_owned(), value.map(OsStr::from_bytes))
}

fn find(option: &str) -> Result<&'static Row, Error> {
    let name = option.strip_prefix("--").unwrap_or(&option[1..]);
    if let Some(row) = rows().find(|row| row.names.contains(&name)) {
        return Ok(row);
    }
    let mut longer = rows().filter(|row| row.names.iter().any(|it| it.starts_with(name)));
    if let (Some(row), None, true) = (longer.next(), longer.next(), option.starts_with("--")) {
        return Ok(row);
    }
    let distance = |it: &&str| strsim::damerau_levenshtein(it, name);
    let nearest = rows().flat_map(|row| row.names).copied().min_by_key(distance);
    Err(Error::Unknown {
        given: option.to_owned(),
        nearest: nearest.filter(|it| distance(it) <= name.len() / 3),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn programs(line: &str) -> Vec<(Option<u32>, String)> {
        let parsed = parse(line.split(' ').map(OsString::from).collect()).unwrap().programs;
        parsed
            .into_iter()
            .map(|it| (it.ranks, it.command.join(OsStr::new(" ")).into_string().unwrap()))
            .collect()
    }

    #[test]
    fn a_count_has_many_spellings() {
        for count in
            ["-n 2", "-np 2", "--np 2", "--n 2", "-c 2", "--np=2", "-np=2", "-n2", "-n 1 -n 2"]
        {
            assert_eq!(programs(&format!("{count} a")), [(Some(2), "a".into())], "{count}");
        }
    }

    #[test]
    fn options_end_at_the_program() {
        assert_eq!(programs("-mca x -n a -n 3 -- --mca"), [(None, "a -n 3 -- --mca".into())]);
    }

    #[test]
    fn a_colon_starts_a_program_unless_it_is_a_value_or_follows_two_dashes() {
        assert_eq!(
            programs("--mca x : a -- : -n 2 -- b : c"),
            [(None, "a --".into()), (Some(2), "b : c".into())]
        );
    }

    #[test]
    fn no_name_is_in_two_rows_and_each_is_found_with_either_dash() {
        for (row, name) in rows().flat_map(|row| row.names.iter().map(move |name| (row, name))) {
            for dashes in ["-", "--"] {
                assert!(std::ptr::eq(find(&format!("{dashes}{name}")).unwrap(), row), "{name}");
            }
        }
    }

    #[test]
    fn only_a_unique_start_stands_for_a_name() {
        assert_eq!(find("--oversub").unwrap().names[0], "oversubscribe");
        assert!(find("--out").is_err() && find("-oversub").is_err());
    }
}
