//! Resource managers: which hosts a job has, and how a daemon is started on each.
//!
//! These are two frameworks, `prm` and `plm`, because an allocation may be reached in several ways.

mod allocation;
pub mod hosts;
pub mod plm;

pub use allocation::{Allocation, Origin};

pub static FRAMEWORKS: &[&dyn mca::Catalog] = &[&allocation::FRAMEWORK, &plm::FRAMEWORK];
