//! What a command line asks for, and how its options are applied one after another.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use mca::{Entry, Environment, Setting, Source};
use pfexec::Signal;
use protocol::Wrapper;
use rmaps::Topology;

use super::binding::Binding;
use super::dialect::{Choice, Dialect};
use super::launcher::Launcher;
use super::line::{Appfile, Given, Line, Part};
use super::table::{self, Effect};
use super::{Error, Ignored, values};
use crate::request::Readers;
use crate::request::Views;
use crate::ui::console::Style;

#[derive(Debug, Default)]
pub struct Options {
    pub dialect: Choice,
    /// At least one.
    pub programs: Vec<Program>,
    pub ignored: Vec<Ignored>,

    // The environment and directory of all programs.
    pub exports: Vec<OsString>,
    pub edits: Vec<Edit>,
    pub removed: Vec<OsString>,
    pub prefix: Option<PathBuf>,
    pub wdir: Option<PathBuf>,
    pub path: Option<OsString>,
    pub wrappers: Vec<Wrapper>,
    /// Each rank sees its program's name with `-RANK` after it.
    pub numbers_names: bool,

    // Hosts and placement.
    /// The hosts of a job that names none and has no allocation, as for `-H`.
    pub default_hosts: Option<String>,
    pub nodes: Option<NodeCount>,
    /// Hosts are sorted by their slots: `Less` for ascending, `Greater` for descending.
    pub host_order: Option<std::cmp::Ordering>,
    pub rank_map: Option<Vec<usize>>,
    pub universe: Option<u32>,
    pub binding: Binding,
    pub launcher: Launcher,
    pub topology: Option<Arc<Topology>>,

    // The run.
    pub stdin: Option<Readers>,
    pub grace: Option<Duration>,
    pub launch_timeout: Option<Duration>,
    pub timeout: Option<Duration>,
    pub run_timeout: Option<Duration>,
    /// In bytes.
    pub memory_per_rank: Option<u64>,
    pub signal: Option<(Signal, Duration)>,
    pub keep_going: bool,
    pub wants_stacks: bool,
    pub report: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    pub uri_file: Option<PathBuf>,
    /// The DVM to run on. With no name, the only one.
    pub dvm: Option<Option<String>>,
    pub style: Style,
    pub views: Views,

    // These are used up while the line is read.
    /// The program whose options are being read.
    pub(super) program: Program,
    /// The option, variable or parameter that is being applied.
    pub(super) source: Source,
    /// Values for parameters from the command line, and from elsewhere.
    pub(super) parameters: Vec<Entry>,
    pub(super) derived: Vec<Entry>,
    /// The parameters that options stand for, each with the program before which it was given.
    shorthands: HashMap<&'static str, (usize, OsString)>,
    /// The first of those that was given differently for two programs.
    conflict: Option<String>,
    /// The values from the command line have been handed over, so later ones count as `derived`.
    pub(super) are_options_settled: bool,
    pub(super) tune: Vec<PathBuf>,
    /// From Hydra's variable for `-f`.
    pub(super) default_hostfile: Option<PathBuf>,
    /// Intel MPI's `-rr`.
    pub(super) is_round_robin: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    /// That count was given as Hydra's `-ppn`, so hosts take it again and again.
    pub repeats_count: bool,
    pub hosts: Vec<String>,
    /// Those are the command line's, which all lines of an appfile have between them.
    pub shares_hosts: bool,
    pub hostfile: Option<PathBuf>,
    /// The file was given as `-machinefile`, which is not the same as `-hostfile` to Intel MPI.
    pub is_machinefile: bool,
    pub counts: Counts,
    pub exports: Vec<OsString>,
    pub edits: Vec<Edit>,
    /// Names of variables. A final `*` matches any ending.
    pub removed: Vec<OsString>,
    pub wdir: Option<PathBuf>,
    pub starts_in_session: bool,
    pub path: Option<OsString>,
    pub process_set: Option<String>,
    pub command: Vec<OsString>,
}

/// What the counts in a list or file of hosts mean.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counts {
    /// Open MPI's slots. A host gets no more ranks than that.
    #[default]
    Limits,
    /// Hosts take their count of ranks in turn, again and again. A bare name counts as 1.
    Turns,
    /// The same, but a bare name counts as the host's cores.
    TurnsOrCores,
    /// Counts are not used: hosts take one rank for each core in turn.
    Cores,
}

/// How many of the hosts the job uses. They are the first ones.
#[derive(Clone, Copy, Debug)]
pub enum NodeCount {
    Exactly(u32),
    AtMost(u32),
}

/// An addition to a variable that holds a list.
#[derive(Clone, Debug)]
pub struct Edit {
    pub name: OsString,
    pub value: OsString,
    pub separator: OsString,
    pub goes_first: bool,
}

impl Edit {
    pub fn prepend(name: &str, value: impl Into<OsString>) -> Self {
        Self { name: name.into(), value: value.into(), separator: ":".into(), goes_first: true }
    }
}

impl Options {
    pub(super) fn new(dialect: Choice) -> Self {
        Self { dialect, ..Self::default() }
    }

    /// Hydra and Intel MPI take options from these files before those of the command line.
    pub(super) fn read_default_files(&mut self, environment: &Environment) -> Result<(), Error> {
        let below =
            |name: &str, file| Some(Path::new(environment.get(OsStr::new(name))?).join(file));
        let files = match self.dialect.rules() {
            Dialect::OpenMpi => return Ok(()),
            Dialect::Hydra => {
                let named = environment.get(OsStr::new("HYDRA_CONFIG_FILE")).map(PathBuf::from);
                vec![named.or(below("HOME", ".mpiexec.hydra.conf"))]
            }
            Dialect::Intel => vec![
                below("I_MPI_ROOT", "etc/mpiexec.conf"),
                below("HOME", ".mpiexec.conf"),
                Some("mpiexec.conf".into()),
            ],
        };
        for path in files.into_iter().flatten().filter(|path| path.is_file()) {
            for part in Appfile::of_defaults(&path)? {
                self.read_options(&part)?;
                if !part.command.is_empty() {
                    return Err(at(&part, Error::ProgramAmongDefaults));
                }
            }
        }
        Ok(())
    }

    pub(super) fn read_programs(&mut self, line: &Line) -> Result<(), Error> {
        let Some(appfile) = &line.appfile else {
            return line.parts.iter().try_for_each(|part| self.read_program(part));
        };
        // Each program starts with the options of the command line.
        self.read_options(&line.parts[0])?;
        let mut shared = std::mem::take(&mut self.program);
        let mut hosts = std::mem::take(&mut shared.hosts);
        for (index, part) in appfile.parts.iter().enumerate() {
            self.program = shared.clone();
            if index == 0 && part.command.is_empty() && appfile.parts.len() > 1 {
                // A first line with no program has more options for all of them.
                self.read_options(part)?;
                shared = std::mem::take(&mut self.program);
                hosts.append(&mut shared.hosts);
            } else {
                self.read_program(part)?;
            }
        }
        for program in self.programs.iter_mut().filter(|it| it.hosts.is_empty()) {
            (program.hosts, program.shares_hosts) = (hosts.clone(), true);
        }
        if self.programs.is_empty() { Err(Error::NoProgram(None)) } else { Ok(()) }
    }

    /// For a DVM, whose one program has no command.
    pub(super) fn read_hosts_only(&mut self, line: &Line) -> Result<(), Error> {
        line.parts.iter().try_for_each(|part| self.read_options(part))?;
        self.programs.push(std::mem::take(&mut self.program));
        Ok(())
    }

    fn read_program(&mut self, part: &Part) -> Result<(), Error> {
        self.read_options(part)?;
        if !part.command.is_empty() {
            let command = part.command.clone();
            self.programs.push(Program { command, ..std::mem::take(&mut self.program) });
            return Ok(());
        }
        let last = part.options.last().filter(|given| given.row.names[0] != "n");
        let taken = last.filter(|given| !given.values.is_empty()).map(|given| {
            format!("{} {}", given.option, given.values.join(OsStr::new(" ")).display())
        });
        let follows_colon = !self.programs.is_empty() && part.place.is_none() && taken.is_none();
        Err(at(
            part,
            if follows_colon { Error::NothingAfterColon } else { Error::NoProgram(taken) },
        ))
    }

    fn read_options(&mut self, part: &Part) -> Result<(), Error> {
        part.options.iter().try_for_each(|given| self.apply(given)).map_err(|error| at(part, error))
    }

    fn apply(&mut self, given: &Given) -> Result<(), Error> {
        let row = table::own_row(given.name, self.dialect.rules()).unwrap_or(given.row);
        let (option, value) = (given.option.clone(), given.values.join(OsStr::new("=")));
        self.source = Source::Option(option.clone());
        match row.effect {
            Effect::Refused => return Err(Error::Refused { option, instead: row.help }),
            _ if !given.is_complete => return Err(Error::Values { option, values: row.values }),
            Effect::Nothing | Effect::Help(_) | Effect::Version => {}
            Effect::Ignored => self.ignore(row.help),
            Effect::Flag(set) => set(self),
            Effect::Text(set) => set(self, value),
            Effect::Checked(set) | Effect::Optional(_, set) => {
                set(self, &value).map_err(|expected| match (given.name, value.is_empty()) {
                    ("s", true) => Error::Refused { option, instead: values::PRELOAD },
                    _ => Error::BadValue { option, value: value.display().to_string(), expected },
                })?
            }
            Effect::AnyParameter => self.parameters.extend(given.parameter().transpose()?),
            Effect::Parameter(name, template) => self.set(name, values::fill(template, &value)),
            Effect::Export(template) => self.exports.push(values::fill(template, &value)),
        }
        self.conflict.take().map_or(Ok(()), |option| Err(Error::JobWide(option)))
    }

    /// `value`, as coming from what is being applied.
    pub(super) fn setting(&self, value: impl Into<OsString>) -> Setting<OsString> {
        Setting { value: value.into(), source: self.source.clone() }
    }

    /// Sets a parameter of prun, for the whole job.
    pub(super) fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        let mut setting = self.setting(value);
        if let (Source::Option(option), false) = (&self.source, self.are_options_settled) {
            match self.shorthands.get(name).filter(|(_, earlier)| *earlier != setting.value) {
                Some((program, _)) if *program < self.programs.len() && name != table::FORWARD => {
                    self.conflict = Some(option.clone())
                }
                // Qualifiers alone, as in `:OVERSUBSCRIBE`, add to an earlier value.
                Some((_, earlier)) if setting.value.as_bytes().starts_with(b":") => {
                    setting.value = [earlier.clone(), setting.value].join(OsStr::new(""))
                }
                _ => {}
            }
            self.shorthands.insert(name, (self.programs.len(), setting.value.clone()));
        }
        self.set_from(name, setting);
    }

    /// An option replaces an earlier one that stands for the same parameter.
    pub(super) fn set_from(&mut self, name: &'static str, setting: Setting<OsString>) {
        if matches!(setting.source, Source::Option(_)) && !self.are_options_settled {
            self.parameters.retain(|entry| !entry.is_shorthand_for(name));
            self.parameters.push(Entry::derived(name, setting));
        } else {
            self.derived.push(Entry::derived(name, setting));
        }
    }

    /// Whether an option or a variable has set this parameter of prun.
    pub(super) fn is_set(&self, name: &str) -> bool {
        self.parameters.iter().chain(&self.derived).any(|entry| entry.is_named(name))
    }

    /// Warns that what is being applied has no effect.
    pub(super) fn ignore(&mut self, hint: impl Into<String>) {
        self.ignored.push(Ignored { what: self.source.to_string(), hint: hint.into() });
    }
}

fn at(part: &Part, error: Error) -> Error {
    match &part.place {
        Some((path, line)) => Error::Line(path.clone(), *line, error.into()),
        None => error,
    }
}
