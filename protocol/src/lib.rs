//! The messages between the head and its nodes. Both ends import this crate.
//!
//! A *run* is one prun command: its first job and the jobs that it spawns. A plain launch has one
//! run, and a DVM has many at once. A *step* is one job's part on one node.

mod check_in;
mod crash;
mod debugging;
mod envelope;
pub mod link;
mod messages;
mod plan;
mod problem;
mod sensors;
pub mod shipping;
mod state;
mod summary;
mod task;

pub use rmaps::DaemonId;

pub use self::check_in::{CheckIn, System};
pub use self::crash::{Crash, CrashStacks, crash_signal};
pub use self::debugging::{
    DebugPlan, GdbCommand, GdbEvent, GdbOrder, GdbProblem, Hold, SessionId, Typed,
};
pub use self::envelope::{Ascending, Descending, Hello, LoginConfig, News, Order, Piece, Subtree};
pub use self::messages::{
    Down, Output, Readiness, RendezvousPort, RunDown, RunId, RunUp, Stream, Up, Window, WireUp,
};
pub use self::plan::{App, Common, Directory, Plan, Stdin, Variables, Wrapper};
pub use self::problem::{OsError, Problem, Warning};
pub use self::sensors::{SensorConfig, Trip};
pub use self::state::{Disk, Machine, NodeState, RankState, Stack};
pub use self::summary::variant_name;
pub use self::task::{FARM_VARIABLE, FarmPlan, TaskEnd, TaskStart, TaskTry, Template};
