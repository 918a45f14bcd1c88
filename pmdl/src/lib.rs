//! Programming models: the variables that each MPI library, and scripts written for its launcher,
//! expect in a rank's environment.
//!
//! prun does not guess which library a program uses. Every selected model sets its variables.

mod inherited;
mod mpich;
mod ompi;

use std::ffi::{OsStr, OsString};

use rmaps::{Layout, Seat};
use serde::{Deserialize, Serialize};

pub use inherited::{Scope, scope};
pub use ompi::parameter_variable;

pub static FRAMEWORK: mca::Framework<&dyn Model> = mca::Framework {
    name: "pmdl",
    params: &[],
    components: &[&ompi::COMPONENT, &mpich::COMPONENT],
};

pub type Variables = Vec<(&'static str, OsString)>;

/// One program of a job, on one node.
pub struct Context<'a> {
    pub layout: &'a Layout,
    pub host: &'a str,
    pub local_size: usize,
    /// The node has more ranks than cores.
    pub crowded: bool,
    pub command: &'a [OsString],
    pub directory: &'a OsStr,
}

pub trait Model: Sync {
    /// Settings for the library, which the user's own replace.
    fn defaults(&self, context: &Context<'_>) -> Variables;
    /// Facts that all of the program's ranks on the node share.
    fn shared(&self, context: &Context<'_>) -> Variables;
    /// Facts about one rank.
    fn own(&self, seat: Seat, local_rank: usize) -> Variables;
}

/// The models that the head selected, in a form that travels to the nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Models(Vec<String>);

impl Models {
    pub fn select(settings: &mca::Settings) -> Result<Self, mca::Error> {
        Ok(Self(FRAMEWORK.select(settings)?.iter().map(|it| it.name.to_owned()).collect()))
    }

    /// The selected models, after prun's own variables.
    pub fn iter(&self) -> impl Iterator<Item = &'static dyn Model> {
        let selected = self.0.iter().filter_map(|name| FRAMEWORK.component(name));
        [&Prun as &dyn Model].into_iter().chain(selected.map(|it| it.implementation))
    }
}

/// What every rank gets, whatever its library.
struct Prun;

impl Model for Prun {
    fn defaults(&self, _: &Context<'_>) -> Variables {
        Vec::new()
    }

    fn shared(&self, context: &Context<'_>) -> Variables {
        vec![
            ("PRUN_SIZE", text(context.layout.size())),
            ("PRUN_LOCAL_SIZE", text(context.local_size)),
        ]
    }

    fn own(&self, seat: Seat, local_rank: usize) -> Variables {
        vec![
            ("PRUN_RANK", text(seat.rank)),
            ("PRUN_LOCAL_RANK", text(local_rank)),
            ("PRUN_NODE_ID", text(seat.node)),
        ]
    }
}

fn text(value: impl ToString) -> OsString {
    value.to_string().into()
}
