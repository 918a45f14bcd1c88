//! Programming models: the variables that each library, and scripts written for its launcher,
//! expect in a rank's environment.
//!
//! prun does not guess which MPI a program uses, so both families set their variables. Models whose
//! variables could mislead other programs wait to be asked for, or for a program that needs them.

// A build without some components does not use all that they share.
#![cfg_attr(not(feature = "full"), allow(dead_code, unused_imports))]

mod forward;
mod inherited;
pub mod linked;
mod mpich;
mod ompi;
mod oshmem;
mod torch;

use std::ffi::{OsStr, OsString};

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
    /// How many ranks the run has room for.
    pub universe: u32,
    pub host: &'a str,
    /// How to reach the node of rank 0 from here.
    pub leader: &'a str,
    pub local_size: usize,
    /// The node has more ranks than cores.
    pub crowded: bool,
    /// All of the node's ranks are.
    pub is_bound: bool,
    /// Some node of the job has a fabric or a GPU.
    pub has_hardware: bool,
    /// The node's interfaces that only seem to lead to the others.
    pub misleading: &'a [&'a str],
    pub is_instant_on: bool,
    pub is_tuned: bool,
    /// Ranks write to pipes, and are to write out each line at once.
    pub flushes_lines: bool,
    pub libraries: &'a Libraries,
    pub command: &'a [OsString],
    pub directory: &'a OsStr,
}

/// One rank, on its node.
#[derive(Clone, Copy)]
pub struct Place {
    pub location: RankLocation,
    /// Its number among the node's ranks of its own job, and among those of all jobs.
    pub local_rank: usize,
    pub node_rank: usize,
}

pub trait Model: Sync {
    fn waits_to_be_asked(&self) -> bool {
        false
    }

    /// Whether a program with these libraries gets the model without asking.
    fn is_needed_by(&self, _: &Libraries) -> bool {
        false
    }

    /// The variables that the library reads. A final `*` matches any ending.
    fn forwards(&self) -> &'static [&'static str];

    /// Settings for the library, which the user's own replace.
    fn defaults(&self, _: &Context<'_>) -> Variables {
        Vec::new()
    }

    /// More of those, which depend on what the user and the site have set.
    fn tuning(&self, _: &Context<'_>, _: &Environment) -> Variables {
        Vec::new()
    }

    /// Facts that all of the program's ranks on the node share.
    fn shared(&self, _: &Context<'_>) -> Variables {
        Vec::new()
    }

    /// Facts about one rank.
    fn own(&self, _: Place) -> Variables {
        Vec::new()
    }

    /// The variable for a port that is free on the node of rank 0, if ranks meet at one.
    fn meeting_port(&self) -> Option<&'static str> {
        None
    }
}

/// The models that the head selected, in a form that travels to the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Models {
    names: Vec<String>,
    /// Those that wait to be asked for, and were not.
    unasked: Vec<String>,
    pub is_tuned: bool,
    pub flushes_lines: bool,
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
        })
    }

    /// The selected models, after prun's own variables.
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

    pub fn meeting_port(&self) -> Option<&'static str> {
        self.iter().find_map(Model::meeting_port)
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
