//! Programming models: the variables that each library, and scripts written for its launcher,
//! expect in a rank's environment.
//!
//! prun does not guess which MPI a program uses, so it sets the variables of both Open MPI and
//! MPICH. A model whose variables could mislead other programs is used only if the user asks for
//! it, or if the program needs it.

// In a build that leaves out components, some shared code is unused.
#![cfg_attr(not(feature = "full"), allow(dead_code, unused_imports))]

mod forward;
mod inherited;
mod jax;
pub mod linked;
mod mpich;
mod ompi;
mod oshmem;
mod torch;

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, RandomState};

use mca::{Environment, Framework, List, Param, Settings};
use rmaps::{Layout, RankLocation};
use serde::{Deserialize, Serialize};

use self::linked::Libraries;
pub use forward::{forwarded, listed_exports};
pub use inherited::{Scope, scope};

pub static FRAMEWORK: Framework<&dyn Model> = Framework::new(
    "pmdl",
    "What each programming model needs",
    &[
        #[cfg(feature = "ompi")]
        &ompi::COMPONENT,
        #[cfg(feature = "oshmem")]
        &oshmem::COMPONENT,
        #[cfg(feature = "mpich")]
        &mpich::COMPONENT,
        #[cfg(feature = "torch")]
        &torch::COMPONENT,
        #[cfg(feature = "jax")]
        &jax::COMPONENT,
    ],
)
.with(&[
    &PERSONALITY.declaration,
    &TUNE.declaration,
    &ompi::buffering::FLUSH_LINES.declaration,
    &forward::FORWARD.declaration,
    &forward::EXPORTS.declaration,
]);

static PERSONALITY: Param<List> = Param::new(
    "pmdl_base_personality",
    "",
    "The models that wait to be asked for, as with --personality",
);

static TUNE: Param<bool> = Param::new(
    "pmdl_base_tune",
    "true",
    "Whether prun speeds up and steers the MPI library where nobody chose otherwise",
);

pub type Variables = Vec<(&'static str, OsString)>;

/// One program of a job, on one node.
pub struct Context<'a> {
    pub layout: &'a Layout,
    /// The size of the MPI universe: how many ranks the run can hold.
    pub universe: u32,
    /// How often the job has been restarted so far, and how often it may be.
    pub restart_count: u32,
    pub max_restarts: u32,
    /// A random number that is the same on all nodes and after each restart.
    pub run_id: u64,
    pub host: &'a str,
    pub node_count: usize,
    /// `None` unless a model needs it.
    pub rendezvous: Option<&'a Rendezvous>,
    pub local_size: usize,
    /// How many GPUs prun has given to each rank. With 0, all ranks see the node's GPUs.
    pub gpus_per_rank: usize,
    /// The node has more ranks than cores.
    pub crowded: bool,
    /// All ranks on the node are bound to CPUs.
    pub is_bound: bool,
    /// Some node of the job has a fabric or a GPU.
    pub has_hardware: bool,
    /// The node's network interfaces that seem to reach the other nodes, but do not.
    pub misleading: &'a [&'a str],
    pub is_instant_on: bool,
    pub is_tuned: bool,
    /// Ranks write to pipes, and must flush their output after each line.
    pub flushes_lines: bool,
    pub libraries: &'a Libraries,
    pub command: &'a [OsString],
    pub directory: &'a OsStr,
}

/// Where the ranks of one node reach the server that rank 0 starts.
pub struct Rendezvous {
    /// A host name or an address.
    pub host: String,
    /// A port that was free on the node of rank 0.
    pub port: u16,
    /// The interface that leads to the other nodes, if this node's own host name does not.
    pub interface: Option<String>,
}

/// One rank, on its node.
#[derive(Clone, Copy)]
pub struct Place {
    pub location: RankLocation,
    /// The rank's number among its job's ranks on the node. `node_rank` counts the ranks of all jobs.
    pub local_rank: usize,
    pub node_rank: usize,
    /// PyTorch's `LOCAL_RANK` is 0, since the rank sees only its own GPU.
    pub has_virtual_local_rank: bool,
}

pub trait Model: Sync {
    fn waits_to_be_asked(&self) -> bool {
        false
    }

    /// Whether a program with these libraries gets the model even if the user did not ask for it.
    fn is_needed_by(&self, _: &Libraries) -> bool {
        false
    }

    /// The variables that the library reads. A final `*` matches any ending.
    fn forwards(&self) -> &'static [&'static str];

    /// Default settings for the library. The user's own settings override them.
    fn defaults(&self, _: &Context<'_>) -> Variables {
        Vec::new()
    }

    /// More default settings, which depend on what the user and the site have set.
    fn tuning(&self, _: &Context<'_>, _: &Environment) -> Variables {
        Vec::new()
    }

    /// The variables that are the same for all of the program's ranks on the node.
    fn shared(&self, _: &Context<'_>) -> Variables {
        Vec::new()
    }

    /// The variables that describe one rank.
    fn own(&self, _: Place) -> Variables {
        Vec::new()
    }

    /// If the ranks connect to a server in rank 0: the variable with its address. Such a model gets
    /// [`Context::rendezvous`].
    fn address_variable(&self) -> Option<&'static str> {
        None
    }

    /// The variable that names the file in which a rank may record its exception.
    fn error_file_variable(&self) -> Option<&'static str> {
        None
    }

    /// The variables that say where the library keeps its shared memory, if it names the files there
    /// after the host and the local rank alone.
    fn shared_memory_variables(&self) -> &'static [&'static str] {
        &[]
    }

    /// The variables that no rank gets, even with `-x`.
    fn forbids(&self) -> &'static [&'static str] {
        &[]
    }

    /// If the launcher is itself a rank of this model: the variables that describe that outer job.
    /// `is_in_use` says whether the new job uses the model too.
    fn of_outer_job(&self, _launcher: &Environment, _is_in_use: bool) -> &'static [&'static str] {
        &[]
    }
}

/// The models that the head selected, in a form that can be sent to the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Models {
    names: Vec<String>,
    /// The models that are used only on request, and that the user did not request.
    unasked: Vec<String>,
    pub is_tuned: bool,
    pub flushes_lines: bool,
    pub has_virtual_local_rank: bool,
    pub run_id: u64,
}

impl Models {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let selected = FRAMEWORK.select(settings)?;
        let personality = settings.get(&PERSONALITY)?;
        if let Some(name) =
            personality.value.0.iter().find(|name| selected.iter().all(|it| it.name != *name))
        {
            return Err(mca::Error::UnknownComponent {
                framework: FRAMEWORK.name(),
                known: selected.iter().map(|it| it.name.to_owned()).collect(),
                given: mca::Setting { value: name.clone(), source: personality.source },
            });
        }
        let list = FRAMEWORK.setting(settings).value;
        let is_asked = |name: &str| {
            personality.value.0.iter().any(|it| it == name)
                || list.split(',').any(|it| it.trim() == name)
        };
        let names = |is_active: bool| {
            let chosen = selected.iter().filter(|it| {
                is_active == (!it.implementation.waits_to_be_asked() || is_asked(it.name))
            });
            chosen.map(|it| it.name.to_owned()).collect()
        };
        Ok(Self {
            names: names(true),
            unasked: names(false),
            is_tuned: settings.get(&TUNE)?.value,
            flushes_lines: settings.get(&ompi::buffering::FLUSH_LINES)?.value,
            has_virtual_local_rank: settings.get(&torch::VIRTUAL_LOCAL_RANK)?.value,
            run_id: RandomState::new().hash_one(0),
        })
    }

    /// The model with prun's own variables, and then the selected models.
    pub fn iter(&self) -> impl Iterator<Item = &'static dyn Model> {
        let selected = self.names.iter().filter_map(|name| FRAMEWORK.component(name));
        [&Prun as &dyn Model].into_iter().chain(selected.map(|it| it.implementation))
    }

    /// [`Self::iter`], and the models that a program with these libraries needs.
    pub fn for_program(&self, libraries: &Libraries) -> impl Iterator<Item = &'static dyn Model> {
        let unasked = self.unasked.iter().filter_map(|name| FRAMEWORK.component(name));
        self.iter()
            .chain(unasked.map(|it| it.implementation).filter(|it| it.is_needed_by(libraries)))
    }

    pub fn address_variables(&self) -> impl Iterator<Item = &'static str> {
        self.iter().filter_map(Model::address_variable)
    }

    pub fn needs_rendezvous(&self) -> bool {
        self.address_variables().next().is_some()
    }

    pub fn error_file_variable(&self) -> Option<&'static str> {
        self.iter().find_map(Model::error_file_variable)
    }

    /// The launcher's variables that describe a job in which it is itself a rank.
    fn of_outer_job(&self, launcher: &Environment) -> Vec<&'static str> {
        let of = |name: &String, is_in_use| {
            Some(FRAMEWORK.component(name)?.implementation.of_outer_job(launcher, is_in_use))
        };
        let in_use = self.names.iter().filter_map(|name| of(name, true));
        let others = self.unasked.iter().filter_map(|name| of(name, false));
        in_use.chain(others).flatten().copied().collect()
    }
}

/// What every rank gets, whatever its library.
struct Prun;

impl Model for Prun {
    /// Without these, few programs would start at all.
    fn forwards(&self) -> &'static [&'static str] {
        &[
            "PRUN_*",
            "PMIX_*",
            "PATH",
            "LD_LIBRARY_PATH",
            "HOME",
            "USER",
            "LOGNAME",
            "SHELL",
            "TERM",
            "LANG",
            "LC_*",
        ]
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![
            ("PRUN_SIZE", text(context.layout.size())),
            ("PRUN_LOCAL_SIZE", text(context.local_size)),
            ("PRUN_RESTART_COUNT", text(context.restart_count)),
        ]
    }

    fn own(&self, Place { location, local_rank, .. }: Place) -> Variables {
        vec![
            ("PRUN_RANK", text(location.rank)),
            ("PRUN_LOCAL_RANK", text(local_rank)),
            ("PRUN_NODE_ID", text(location.node)),
        ]
    }
}

fn text(value: impl ToString) -> OsString {
    value.to_string().into()
}
