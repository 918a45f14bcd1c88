//! The plan of a job, which the head sends to all nodes. Each node works out its own ranks from it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use pfexec::stdio::TerminalSize;
use rmaps::{Bindings, DaemonId, JobId, Layout, NodeId, NodeRanks, RangeSet, Rank};
use serde::{Deserialize, Serialize};

use crate::debugging::DebugPlan;
use crate::sensors::SensorConfig;

pub type Variables = Vec<(OsString, OsString)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub job: JobId,
    /// The job's name in PMIx and PMI. Libraries derive names of shared memory from it.
    pub namespace: String,
    pub layout: Arc<Layout>,
    pub bindings: Bindings,
    pub node_ranks: NodeRanks,
    /// For each node, its daemon and its name.
    pub daemons: Arc<[DaemonId]>,
    pub hosts: Arc<[String]>,
    /// The size of the MPI universe: how many ranks the run can hold.
    pub universe: u32,
    pub networks: pnet::Networks,
    pub origin: Option<pmix::Origin>,
    /// A rank or a tool asked for the job.
    pub is_spawned: bool,
    /// The daemons outlive the job's run, as in a DVM, or its try. It must leave nothing on them.
    pub daemons_stay: bool,
    /// How often the run has been restarted so far, and how often it may be.
    pub restart_count: u32,
    pub max_restarts: u32,
    pub apps: Vec<App>,
    pub stdin: Stdin,
    pub common: Common,
}

/// What all of a job's programs have in common, wherever they are placed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Common {
    /// The launcher's environment variables that are valid on any host.
    pub environment: Variables,
    pub umask: u32,
    pub limits: pfexec::Limits,
    pub memory: Option<pfexec::MemoryPolicy>,
    /// A rank is started under the first wrapper that applies to it.
    pub wrappers: Vec<Wrapper>,
    /// Each rank sees its program's name with `-RANK` after it.
    pub numbers_names: bool,
    /// Ranks write to terminals of this size, or else to pipes.
    pub terminal: Option<TerminalSize>,
    /// A rank's standard error goes to its standard output.
    pub merges_streams: bool,
    /// An unfinished line is passed on after this much silence from its rank.
    pub line_timeout: Duration,
    /// Signals go to each rank's own process, and not to its process group.
    pub signals_ranks_only: bool,
    pub models: pmdl::Models,
    pub pmix: pmix::Config,
    pub pnet: pnet::Config,
    pub sensors: SensorConfig,
    /// Set if the ranks use a copy of shipped files.
    pub relocation: Option<Arc<ship::Relocation>>,
    pub debugging: DebugPlan,
    /// The head wants to know what each rank has used, and which defaults were set.
    pub reports_usage: bool,
    pub reports_defaults: bool,
    /// The stack of a rank that crashes is taken before it dies.
    pub traces_crashes: bool,
}

/// A command that is put before the program, such as a profiler.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Wrapper {
    pub command: Vec<OsString>,
    /// The ranks to wrap. `None` means all ranks.
    pub ranks: Option<RangeSet>,
    /// Only the first of `ranks` on each node is wrapped.
    pub is_once_per_node: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct App {
    /// Never empty in a plan.
    pub command: Vec<OsString>,
    /// Where to look for the program before `PATH`.
    pub search: Option<OsString>,
    pub directory: Directory,
    /// From `-x` and `--mca`.
    pub variables: Variables,
    /// The inherited variables that the program does not get. A final `*` matches any ending.
    pub removed: Vec<OsString>,
    pub process_set: Option<String>,
}

/// A working directory. Paths are absolute. They are not `PathBuf`s, because serde accepts those
/// only if they are UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Directory {
    /// The launcher's working directory. On a host that lacks it, ranks start in the home directory.
    Inherited(OsString),
    Required(OsString),
    /// The run's private directory on each node.
    Session,
}

impl Directory {
    pub fn path(&self) -> &Path {
        match self {
            Self::Inherited(path) | Self::Required(path) => path.as_ref(),
            Self::Session => Path::new("/"),
        }
    }
}

/// Who reads the launcher's standard input, and how.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    /// The only reader is on the launcher's machine, and gets the file itself.
    Direct(Rank),
    /// Each of these ranks gets a copy of the input. The set may be empty.
    Forwarded(RangeSet),
}

impl Stdin {
    pub fn is_forwarded_to(&self, rank: Rank) -> bool {
        matches!(self, Self::Forwarded(readers) if readers.contains(rank.0))
    }
}

impl Plan {
    pub fn node_of(&self, daemon: DaemonId) -> Option<NodeId> {
        self.daemons.iter().position(|&it| it == daemon).map(|node| NodeId(node as u32))
    }

    pub fn host_with(&self, rank: Rank) -> Option<&str> {
        Some(&self.hosts[self.layout.location(rank)?.node.index()])
    }

    pub fn daemon_with(&self, rank: Rank) -> Option<DaemonId> {
        Some(self.daemons[self.layout.location(rank)?.node.index()])
    }

    /// Describes the job for a daemon's PMIx server, using only what is in the plan.
    pub fn job_info(&self, daemon: DaemonId) -> pmix::JobInfo {
        let app = |app: &App| pmix::App {
            command: app.command.clone(),
            directory: app.directory.path().into(),
            process_set: app.process_set.clone(),
        };
        pmix::JobInfo {
            id: self.job,
            config: self.common.pmix.clone(),
            namespace: self.namespace.clone(),
            layout: self.layout.clone(),
            node_ranks: self.node_ranks.clone(),
            universe: self.universe,
            hosts: self.hosts.clone(),
            daemons: self.daemons.clone(),
            apps: self.apps.iter().map(app).collect(),
            origin: self.origin.clone(),
            here: (daemon, self.node_of(daemon)),
            session: PathBuf::new(),
            localities: Vec::new(),
            own_hostname: None,
            endpoints: None,
            is_tuned: self.common.models.is_tuned,
            is_crowded: false,
            sensors: self.common.sensors.selected.clone(),
            hold: self.common.debugging.hold.clone(),
        }
    }
}
