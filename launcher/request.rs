//! What the head is asked to do. Later stages read these checked types, and never options or parameters.
//!
//! A [`RunRequest`] is one prun command. Every job of it, also one that a rank or a tool spawns,
//! is a [`JobRequest`].

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use prm::Origin;
use prm::hosts::Host;
use protocol::{App, Common, DaemonId, FarmPlan, Stream, Template};
use rmaps::pgpu::Search;
use rmaps::{Assignment, Demand, Pinning, Proc, RangeSet, Topology};
use serde::{Deserialize, Serialize};

/// The hosts that get a daemon, and how the head treats them.
#[derive(Clone, Debug)]
pub struct ClusterConfig {
    pub hosts: Arc<[ListedHost]>,
    /// The daemons serve many runs: those of `prun --dvm`, or those inside a farm.
    pub is_dvm: bool,
    /// The launcher's own node gets a daemon like any other.
    pub own_daemon: bool,
    /// Every host is assumed to have this topology, and none is contacted.
    pub assumed: Option<Arc<Topology>>,
    pub launch_timeout: Duration,
    /// How long a node that is cut off may keep its ranks.
    pub cut_timeout: Duration,
    /// Somebody watches in a terminal, and has given no `--launch-timeout`.
    pub is_interactive: bool,
    /// Set if the hosts join by themselves: the fewest with which the job runs. The first is this machine.
    pub min_joined: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListedHost {
    pub host: Host,
    pub origin: Origin,
    /// Its slots are a default, and not a limit.
    pub is_elastic: bool,
    /// From its `binding=` in a hostfile.
    pub pinning: Option<Pinning>,
}

/// One prun command.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunRequest {
    /// The hosts that its jobs may use.
    pub hosts: Arc<[ListedHost]>,
    /// The job on the command line. Spawned jobs inherit from it.
    pub job: Arc<JobRequest>,
    pub policy: Policy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JobRequest {
    pub apps: Vec<App>,
    pub demands: Demands,
    pub placement: rmaps::Policy,
    /// How to find GPUs, if the placement needs them.
    pub gpus: Option<Search>,
    pub stdin: Readers,
    pub common: Common,
    /// The rank that spawned the job.
    pub parent: Option<pmix::Origin>,
}

/// A rank or a tool that waits for an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Asker {
    pub daemon: DaemonId,
    pub id: pmix::RequestId,
    pub proc: Proc,
}

/// What a job's programs need. Hosts are positions in [`RunRequest::hosts`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Demands {
    pub apps: Vec<Demand>,
    /// The place of each rank, if the user listed them.
    pub list: Vec<Assignment<usize>>,
    pub list_wraps: bool,
    /// The size of the MPI universe, if the user gave one.
    pub universe: Option<u32>,
    /// In bytes.
    pub memory_per_rank: Option<u64>,
    /// This many hosts at the end of the list are spares, which no program claims.
    pub spare_hosts: usize,
}

/// The ranks that get standard input.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readers {
    None,
    Some(RangeSet),
    All,
}

/// The rules that hold for all jobs of a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    /// Counted from the start of prun.
    pub timeout: Option<Duration>,
    /// Counted from the start of the ranks.
    pub run_timeout: Option<Duration>,
    /// For how long all ranks may be quiet.
    pub hang_timeout: Option<Duration>,
    /// How long the nodes may take to prepare a job.
    pub launch_timeout: Duration,
    pub grace: Duration,
    pub keep_going: bool,
    pub restarts: RestartPolicy,
    /// The client must open files before a job can start.
    pub has_output_files: bool,
    /// A time-out shows the ranks' stacks.
    pub wants_stacks: bool,
    /// The user wants the address at which PMIx tools reach the run.
    pub wants_tool_address: bool,
    /// The channels of `PMIx_Log` that are written somewhere.
    pub log_channels: Vec<pmix::Channel>,
    pub allocation: Option<Allocation>,
    /// The name of the DVM on which the run is.
    pub dvm: Option<String>,
    /// `None` if the run takes no notice of the user's other launches.
    pub sharing: Option<Sharing>,
    pub views: Views,
    /// Set if the run is a farm. Its job is then the template of the tasks.
    pub farm: Option<Arc<FarmPolicy>>,
    /// The run is a task of a farm, or a prun inside a task. Its client need not be on the head's machine.
    pub is_in_farm: bool,
    /// Set if the run sends files to its nodes.
    pub shipping: Option<ShipPolicy>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ShipPolicy {
    pub relocation: Arc<ship::Relocation>,
    pub storage: ship::Storage,
    /// What ranks write in their copies is brought back.
    pub collects: bool,
}

impl From<&ship::Shipment> for ShipPolicy {
    fn from(ship::Shipment { relocation, storage, destination, .. }: &ship::Shipment) -> Self {
        Self {
            relocation: relocation.clone(),
            storage: storage.clone(),
            collects: destination.is_some(),
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RestartPolicy {
    pub max: u32,
    /// The exit statuses after which the job is not restarted.
    pub final_statuses: RangeSet,
    /// The first wait before a restart, when tries keep failing soon after their start.
    pub first_delay: Duration,
    /// The job may go on with as few nodes as this. `None` if it needs them all.
    pub min_nodes: Option<u32>,
    /// Standard input is a file, so each try reads it from the same place.
    pub rereads_input: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct FarmPolicy {
    pub template: Arc<Template>,
    /// Set if each task is a single process. Otherwise each is a run.
    pub process: Option<Arc<FarmPlan>>,
    /// The size of each task.
    pub need: Need,
    /// Tasks are bound to the cores of their slots.
    pub binds: bool,
    /// An inner launch may ask for GPUs even if tasks do not, so a farm always looks for them.
    pub gpus: Search,
    /// How often a task runs again after its own failure.
    pub retries: u32,
    /// How often it runs again after the loss of a node.
    pub lost_retries: u32,
    pub max_failures: Option<u64>,
    pub shows_progress: bool,
}

/// The size of a farm's task, or of an inner launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Need {
    pub ranks: u32,
    pub ranks_per_node: Option<u32>,
    /// The cores, GPUs and bytes of memory for each rank.
    pub cpus: u32,
    pub gpus: u32,
    pub memory: Option<u64>,
    /// If it needs more slots than the farm has, it runs on all of them and is not refused.
    pub may_oversubscribe: bool,
}

impl Need {
    pub fn new(
        ranks: u32,
        ranks_per_node: Option<u32>,
        placement: &rmaps::Policy,
        memory: Option<u64>,
    ) -> Self {
        Self {
            ranks,
            ranks_per_node: ranks_per_node.or(placement.ranks_per_node()),
            cpus: placement.cpus_per_rank().unwrap_or(1).max(1),
            gpus: placement.gpus_per_rank(),
            memory: memory.filter(|&bytes| bytes > 0),
            may_oversubscribe: placement.oversubscribe == Some(true),
        }
    }
}

/// How a plain launch shares slots with the user's other launches.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sharing {
    /// Only launches with the same value share slots. It is empty outside an allocation.
    pub allocation: String,
    /// The slots that the scheduler gave each host. `-H` may give this launch fewer.
    pub granted_slots: HashMap<String, u32>,
    /// The CPUs in each of the scheduler's slots, if it tells.
    pub cpus_per_slot: Option<u32>,
    /// Whether the user is warned when too few slots are free.
    pub warns: bool,
}

/// The scheduler's allocation in which prun was started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Allocation {
    pub id: Option<String>,
    pub hosts: Vec<String>,
}

/// What the user asked to see.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Views {
    pub allocation: bool,
    pub map: bool,
    pub bindings: bool,
    pub json: bool,
    pub dry_run: bool,
    pub defaults: bool,
    pub timing: bool,
    pub usage: bool,
    pub statuses: bool,
    /// Output is an XML document, which needs a closing tag.
    pub xml: bool,
}

/// One way to show a placement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    Allocation,
    Map,
    Bindings,
    Json,
}

impl Views {
    pub fn of_placement(self) -> impl Iterator<Item = View> {
        let wanted = [
            (View::Allocation, self.allocation && !self.json),
            (View::Map, (self.map || (self.dry_run && !self.bindings)) && !self.json),
            (View::Bindings, self.bindings),
            (View::Json, self.json),
        ];
        wanted.into_iter().filter(|&(_, is_wanted)| is_wanted).map(|(view, _)| view)
    }
}

impl View {
    /// The same stream as under mpirun.
    pub fn stream(self) -> Stream {
        if self == Self::Bindings { Stream::Stderr } else { Stream::Stdout }
    }
}
