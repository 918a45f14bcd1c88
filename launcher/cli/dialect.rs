//! Whose command line this is: Open MPI's, Hydra's or Intel MPI's.
//!
//! The three launchers share many options, and give some of them different meanings. [`choose`]
//! starts with all three, and each piece of evidence rules some out. The first that is left is used.
//!
//! | What differs | Where |
//! |---|---|
//! | The meaning of an option's name | Rows of that name in `table` |
//! | Counts of hosts, and whether they are a limit | [`Choice::interpret_hosts`] |
//! | Binding when nobody asks, and sharing cores | [`Choice::adjust_placement`] |

use std::ffi::OsStr;
use std::fmt;
use std::path::Path;

use mca::{Component, Entry, Environment, Framework, Setting, Settings, Source};
use pmdl::linked::{Mpi, mpi_of};
use rmaps::{IntelPinning, Pinning};

use super::line::{Given, Line};
use super::{Counts, Options, table};

pub static FRAMEWORK: Framework<Dialect> = Framework::new(
    "dialect",
    "Whose meaning the command line has",
    &[
        &Component::new("ompi", "Open MPI's mpirun", Dialect::OpenMpi),
        &Component::new("hydra", "Hydra, MPICH's mpiexec", Dialect::Hydra),
        &Component::new("intel", "Intel MPI's mpirun", Dialect::Intel),
    ],
)
.also(&[], &[("openmpi", "ompi"), ("mpich", "hydra"), ("impi", "intel")]);

/// The names that belong to some launchers only.
#[rustfmt::skip]
const NAMES: [(Dialects, &[&str]); 3] = [
    (Dialects::OPEN_MPI, &["mpirun.openmpi", "mpiexec.openmpi", "orterun", "prterun", "oshrun", "shmemrun"]),
    (Dialects::HYDRA, &["mpirun.mpich", "mpiexec.mpich"]),
    (Dialects::HYDRA_AND_INTEL, &["mpiexec.hydra"]),
];

/// The common options that come from some launchers only.
#[rustfmt::skip]
const ORIGINS: [(Dialects, &[&str]); 4] = [
    (Dialects::OPEN_MPI, &[
        "x", "H", "N", "c", "mca", "gmca", "prtemca", "pmixmca", "omca", "am", "app", "npernode", "pernode", "npersocket",
        "rank-by", "oversubscribe", "nooversubscribe", "cpus-per-proc", "cpu-set", "cpu-list", "use-hwthread-cpus",
        "cpus-per-rank", "npersockets", "ppr", "mapby", "rankby", "bindto", "bind-to-core", "bind-to-socket", "bind-to-none",
        "rankfile", "rf", "default-hostfile", "bynode", "byslot", "bycore", "bysocket", "display-map", "display-allocation",
        "tag-output", "timestamp-output", "output-filename", "merge-stderr-to-stdout", "prefix", "allow-run-as-root",
    ]),
    (Dialects::HYDRA_AND_INTEL, &[
        "f", "hosts", "hostlist", "machine", "ppn", "genv", "env", "genvlist", "envlist", "genvnone", "envnone",
        "genvall", "envall", "configfile", "l", "prepend-rank", "prepend-pattern", "outfile-pattern", "errfile-pattern",
        "launcher", "launcher-exec", "bootstrap", "bootstrap-exec", "disable-auto-cleanup",
    ]),
    (Dialects::HYDRA, &["rankmap", "skip-launch-node"]),
    (Dialects::INTEL, &["perhost", "rr", "print-rank-map", "ordered-output"]),
];

/// A wrapper such as `numactl` may stand before the program, among this many words.
const WORDS_SEARCHED: usize = 8;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// prun's own options are Open MPI's, so this is also the dialect of a line with no evidence.
    #[default]
    OpenMpi,
    Hydra,
    Intel,
}

/// A set of dialects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialects(u8);

impl Dialects {
    pub const NONE: Self = Self(0);
    pub const OPEN_MPI: Self = Self::only(Dialect::OpenMpi);
    pub const HYDRA: Self = Self::only(Dialect::Hydra);
    pub const INTEL: Self = Self::only(Dialect::Intel);
    pub const HYDRA_AND_INTEL: Self = Self::HYDRA.or(Self::INTEL);
    pub const ALL: Self = Self::OPEN_MPI.or(Self::HYDRA_AND_INTEL);

    const fn only(dialect: Dialect) -> Self {
        Self(1 << dialect as u8)
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn has(self, dialect: Dialect) -> bool {
        self.and(Self::only(dialect)) != Self::NONE
    }
}

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub dialect: Dialect,
    /// Each piece of evidence that ruled a dialect out.
    reasons: Vec<String>,
    /// The launchers whose variables are read.
    pub variables_of: Dialects,
    /// The line was called as `prun`, and has only the common options. Its ranks go where prun's own
    /// rules put them. The dialect only decides about a job that those rules refuse.
    pub keeps_own_rules: bool,
    pub is_called_prun: bool,
}

/// The dialects that no evidence has ruled out yet.
struct Candidates {
    left: Dialects,
    reasons: Vec<String>,
}

impl Candidates {
    /// Evidence that contradicts stronger evidence is not used.
    fn narrow(&mut self, dialects: Dialects, reason: impl fmt::Display) {
        let left = self.left.and(dialects);
        if left != Dialects::NONE && left != self.left {
            self.left = left;
            self.reasons.push(reason.to_string());
        }
    }
}

pub fn choose(
    called_as: &OsStr,
    line: &Line,
    settings: &Settings,
    environment: &Environment,
) -> Result<Choice, mca::Error> {
    let mut candidates = Candidates { left: Dialects::ALL, reasons: Vec::new() };
    let source = FRAMEWORK.setting(settings).source;
    if source != Source::Default {
        let best = FRAMEWORK.best(settings)?.implementation;
        let selected = FRAMEWORK.select(settings)?.into_iter().map(|it| it.implementation);
        let selected = selected.fold(Dialects::only(best), |all, it| all.or(Dialects::only(it)));
        candidates.narrow(selected, format_args!("the parameter dialect in {source}"));
    }
    let by_parameter = candidates.left;

    let name = Path::new(called_as).file_name().unwrap_or_default().to_string_lossy();
    candidates.narrow(listed(&NAMES, &name), format_args!("the name {name}"));

    // A line that mixes the options of several launchers was written for prun.
    let evidence = || line.options().map(|given| (given, origin(given)));
    if evidence().fold(Dialects::ALL, |all, (_, origin)| all.and(origin)) != Dialects::NONE {
        for (given, origin) in evidence() {
            candidates.narrow(origin, format_args!("the option {}", given.option));
        }
    }

    let is_called_prun = name == "prun";
    if !is_called_prun {
        if let Some((program, dialects)) = library(line, environment) {
            candidates.narrow(dialects, format_args!("the MPI library of {}", program.display()));
        }
        if environment.get(OsStr::new("I_MPI_ROOT")).is_some_and(|root| !root.is_empty()) {
            candidates.narrow(Dialects::INTEL, "the variable I_MPI_ROOT");
        }
    }
    let Candidates { left, reasons } = candidates;
    let dialect = [Dialect::OpenMpi, Dialect::Hydra].into_iter().find(|&it| left.has(it));
    Ok(Choice {
        dialect: dialect.unwrap_or(Dialect::Intel),
        reasons,
        variables_of: if is_called_prun { by_parameter } else { left },
        keeps_own_rules: is_called_prun
            && by_parameter == Dialects::ALL
            && line.options().all(|given| required_dialects(given) == Dialects::ALL),
        is_called_prun,
    })
}

/// The launchers from which an option may come.
fn origin(given: &Given) -> Dialects {
    match (given.name, &given.values[..]) {
        ("mca", [name, _]) if name == FRAMEWORK.name() => Dialects::ALL,
        ("map-by", [value]) if value.to_str().is_some_and(is_open_mpis_mapping) => {
            Dialects::OPEN_MPI
        }
        _ => listed(&ORIGINS, given.name).and(required_dialects(given)),
    }
}

/// Scripts give `slot` and `node` to the other launchers too.
fn is_open_mpis_mapping(value: &str) -> bool {
    !["slot", "node"].contains(&value) && rmaps::Domain::parse(value).is_none()
}

/// The dialects in which an option can be understood at all.
fn required_dialects(given: &Given) -> Dialects {
    match (given.name, given.values.first().and_then(|value| value.to_str())) {
        ("s", Some(_)) => Dialects::INTEL,
        ("map-by", Some(value)) if value.contains(':') && rmaps::Domain::parse(value).is_some() => {
            Dialects::HYDRA_AND_INTEL
        }
        (name, _) => table::dialects_of(name),
    }
}

fn listed(lists: &[(Dialects, &[&str])], word: &str) -> Dialects {
    lists.iter().find(|(_, words)| words.contains(&word)).map_or(Dialects::ALL, |&(it, _)| it)
}

/// The first word of a command that names an MPI program on this machine.
fn library<'a>(line: &'a Line, environment: &Environment) -> Option<(&'a OsStr, Dialects)> {
    let search = environment.get(OsStr::new("PATH")).map(|path| path.as_os_str());
    let first = line.all_parts().find(|part| !part.command.is_empty())?;
    first.command.iter().take(WORDS_SEARCHED).find_map(|word| {
        let located = pfexec::locate(word, search, Path::new("."));
        let dialects = match mpi_of(&located.unwrap_or_else(|_| word.into()), environment)? {
            Mpi::OpenMpi => Dialects::OPEN_MPI,
            Mpi::Mpich => Dialects::HYDRA,
            Mpi::Intel => Dialects::INTEL,
        };
        Some((word.as_os_str(), dialects))
    })
}

impl Choice {
    /// The dialect whose rules are followed from the start.
    pub fn rules(&self) -> Dialect {
        if self.keeps_own_rules { Dialect::OpenMpi } else { self.dialect }
    }

    /// The hint for a variable or parameter of `dialect` that prun's own rules do not follow.
    pub(super) fn how_to_follow(dialect: &str) -> String {
        format!("it counts with --mca dialect {dialect}, or when prun is called as mpirun")
    }

    /// Gives the programs' hosts and counts the meaning that they have in this dialect.
    pub(super) fn interpret_hosts(&self, options: &mut Options) {
        if self.rules() == Dialect::OpenMpi {
            return;
        }
        // In these launchers, the hosts and the count for each host hold for all programs.
        let ranks_per_node = options.programs.iter().find_map(|it| it.ranks_per_node);
        let filed = options.programs.iter().find(|it| it.hostfile.is_some());
        let (hostfile, is_machinefile) =
            filed.map_or((None, false), |it| (it.hostfile.clone(), it.is_machinefile));
        if let Some(listing) = options.programs.iter().position(|it| !it.hosts.is_empty())
            && hostfile.is_none()
        {
            options.programs[0].hosts = options.programs[listing].hosts.clone();
        }
        let obeys_file =
            self.dialect == Dialect::Intel && is_machinefile && !options.is_round_robin;
        let counts = match (self.dialect, is_machinefile, options.programs.len()) {
            (Dialect::Intel, false, 1) => Counts::Cores,
            (Dialect::Intel, false, _) => Counts::TurnsOrCores,
            _ => Counts::Turns,
        };
        for program in &mut options.programs {
            // A list of hosts replaces the file. It does not choose among the file's hosts.
            let file = program.hostfile.take().or_else(|| hostfile.clone());
            program.hostfile = file.filter(|_| program.hosts.is_empty());
            program.ranks_per_node =
                program.ranks_per_node.or(ranks_per_node).filter(|_| !obeys_file);
            program.counts = counts;
        }
    }

    /// Under Hydra and Intel MPI ranks write to pipes, and nobody flushes their lines for them.
    pub(super) fn default_parameters(&self) -> Vec<Entry> {
        let off = Setting { value: "false".into(), source: Source::Default };
        let entry = Entry::derived("pmdl_base_flush_lines", off);
        Vec::from_iter((self.rules() != Dialect::OpenMpi).then_some(entry))
    }

    /// Sets the defaults for what the user has left open.
    pub fn adjust_placement(&self, policy: &mut rmaps::Policy) {
        policy.wraps_when_full = self.keeps_own_rules && self.dialect != Dialect::OpenMpi;
        let default = match self.rules() {
            Dialect::OpenMpi => return,
            Dialect::Hydra => Pinning::Unbound,
            Dialect::Intel => Pinning::Intel(IntelPinning::default()),
        };
        policy.allow_overload();
        policy.oversubscribe.get_or_insert(true);
        if policy.leaves_binding_open() {
            policy.pinning = Some(default);
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launcher = match self.dialect {
            Dialect::OpenMpi => "Open MPI",
            Dialect::Hydra => "Hydra",
            Dialect::Intel => "Intel MPI",
        };
        match &self.reasons[..] {
            [] => write!(f, "{launcher}, by default")?,
            reasons => write!(f, "{launcher}, because of {}", reasons.join(" and "))?,
        }
        if self.rules() != self.dialect {
            f.write_str("; a job that fits is placed by prun's own rules")?;
        }
        Ok(())
    }
}
