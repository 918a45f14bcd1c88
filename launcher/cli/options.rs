//! What a command line asks for.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use mca::{Entry, Setting, Source};
use pfexec::{MemoryPolicy, Signal};
use protocol::Wrapper;
use rmaps::{Domain, Pinning, RangeSet, Topology};

use super::debugging::DebugOptions;
use super::dialect::Choice;
use super::error::Ignored;
use super::farm::FarmOptions;
use super::parameter_names::FORWARD;
use super::shipping::ShipOptions;
use super::torchrun_options::TorchrunOptions;
use crate::request::{Readers, Views};
use crate::ui::console::Style;

#[derive(Debug, Default)]
pub struct Options {
    pub dialect: Choice,
    /// There is at least one program.
    pub programs: Vec<Program>,
    pub ignored: Vec<Ignored>,
    /// An ignored count for hosts that state no slots. It deserves a warning only if there is such a host.
    /// An MPIJob always sets it, and also states the slots of each host.
    pub ignored_default_slots: Option<Ignored>,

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
    /// The hosts of a job that names none and has no allocation, in the syntax of `-H`.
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
    pub hang_timeout: Option<Duration>,
    /// In bytes.
    pub memory_per_rank: Option<u64>,
    pub signal: Option<(Signal, Duration)>,
    pub keep_going: bool,
    pub max_restarts: u32,
    /// The exit statuses after which the job is not restarted.
    pub final_statuses: RangeSet,
    pub spare_nodes: u32,
    pub wants_stacks: bool,
    pub report: Option<PathBuf>,
    pub pid_file: Option<PathBuf>,
    pub uri_file: Option<PathBuf>,
    /// The DVM to run on. `Some(None)` selects the only DVM that is running.
    pub dvm: Option<Option<String>>,
    pub farm: FarmOptions,
    pub shipping: ShipOptions,
    pub debugging: DebugOptions,
    pub torchrun: TorchrunOptions,
    pub style: Style,
    pub views: Views,

    // These fields are needed only during parsing.
    /// The program whose options are being read.
    pub(super) program: Program,
    /// The option, variable or parameter that is being applied.
    pub(super) source: Source,
    /// Parameter values from the command line.
    pub(super) parameters: Vec<Entry>,
    /// Parameter values from any other source, such as a variable.
    pub(super) derived: Vec<Entry>,
    /// The parameters that were set by options such as `--map-by`. Each has the index of the program
    /// that the option was given for, and the value.
    shorthands: HashMap<&'static str, (usize, OsString)>,
    /// An option that set one of the `shorthands` to different values for two programs.
    pub(super) conflict: Option<String>,
    /// `parameters` has been moved to the settings, so later values go to `derived`.
    pub(super) is_command_line_applied: bool,
    pub(super) tune: Vec<PathBuf>,
    /// From `HYDRA_HOST_FILE` or `I_MPI_HYDRA_HOST_FILE`, which give the default for `-f`.
    pub(super) default_hostfile: Option<PathBuf>,
    /// Intel MPI's `-rr`.
    pub(super) is_round_robin: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Program {
    pub ranks: Option<u32>,
    pub ranks_per_node: Option<u32>,
    /// `ranks_per_node` was given as Hydra's `-ppn`. Hosts take that many ranks in turn, until all
    /// ranks are placed.
    pub repeats_count: bool,
    pub hosts: Vec<String>,
    /// `hosts` comes from the command line, and all lines of the appfile share its slots.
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
    /// Hosts take their count of ranks in turn, until all ranks are placed. A name without a count has
    /// a count of 1.
    Turns,
    /// Like `Turns`, but a name without a count takes one rank for each core.
    TurnsOrCores,
    /// Counts are not used: hosts take one rank for each core in turn.
    Cores,
}

/// How many hosts the job uses, counted from the start of the list.
#[derive(Clone, Copy, Debug)]
pub enum NodeCount {
    Exactly(u32),
    AtMost(u32),
    /// As many as there are, up to `max`. After a loss the job goes on with as few as `min`.
    Between {
        min: u32,
        max: u32,
    },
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

/// What Hydra's and Intel MPI's binding options and variables ask for.
#[derive(Debug, Default)]
pub struct Binding {
    /// The binding from the command line.
    pub(super) requested: Option<Pinning>,
    /// The binding from variables. Any option or parameter overrides it.
    pub(super) default: Option<Pinning>,
    /// The value of `-bind-to`, which a later `-map-by` needs.
    pub(super) bind_to: String,
    pub(super) map_by: Option<Domain>,
    pub memory: Option<MemoryPolicy>,
}

impl Binding {
    pub fn apply(&self, policy: &mut rmaps::Policy) {
        let default = self.default.as_ref().filter(|_| policy.binding_is_unspecified());
        policy.pinning = self.requested.as_ref().or(default).cloned();
    }
}

/// The options and variables that say how daemons are started. They depend on each other, so they are
/// turned into parameters only after all have been read.
#[derive(Debug, Default)]
pub struct Launcher {
    pub(super) method: Option<(LaunchMethod, Source)>,
    pub(super) arguments: Option<Setting<OsString>>,
    pub(super) forwards_x11: bool,
    pub is_in_slurm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LaunchMethod {
    Ssh,
    Rsh,
    /// All ranks run on this machine, whatever their hosts are called.
    Fork,
    /// Holds the name of the scheduler's `plm` component.
    Scheduler(&'static str),
}

impl Launcher {
    pub fn forks(&self) -> bool {
        matches!(self.method, Some((LaunchMethod::Fork, _)))
    }

    /// Whether the user chose ssh or rsh. Those can reach any host, even outside the allocation.
    pub fn is_remote_shell(&self) -> bool {
        matches!(self.method, Some((LaunchMethod::Ssh | LaunchMethod::Rsh, _)))
    }

    pub(super) fn is_scheduler(&self) -> bool {
        matches!(self.method, Some((LaunchMethod::Scheduler(_), _)))
    }

    pub(super) fn is_chosen(&self) -> bool {
        self.method.is_some()
    }
}

impl Options {
    pub(super) fn new(dialect: Choice) -> Self {
        Self { dialect, ..Self::default() }
    }

    /// Pairs `value` with the option, variable or parameter that is being applied.
    pub(super) fn setting(&self, value: impl Into<OsString>) -> Setting<OsString> {
        Setting { value: value.into(), source: self.source.clone() }
    }

    /// Sets a parameter of prun, for the whole job.
    pub(super) fn set(&mut self, name: &'static str, value: impl Into<OsString>) {
        let mut setting = self.setting(value);
        if let (Source::Option(option), false) = (&self.source, self.is_command_line_applied) {
            match self.shorthands.get(name).filter(|(_, earlier)| *earlier != setting.value) {
                Some((program, _)) if *program < self.programs.len() && name != FORWARD => {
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

    /// Like [`Self::set`], with a given source. An option replaces an earlier option that set the same
    /// parameter.
    pub(super) fn set_from(&mut self, name: &'static str, setting: Setting<OsString>) {
        if matches!(setting.source, Source::Option(_)) && !self.is_command_line_applied {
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

    /// Warns that the option, variable or parameter that is being applied has no effect.
    pub(super) fn ignore(&mut self, hint: impl Into<String>) {
        self.ignored.push(Ignored { what: self.source.to_string(), hint: hint.into() });
    }
}
