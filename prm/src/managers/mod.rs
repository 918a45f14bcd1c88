//! The schedulers. Each has a `prm` component that reads its allocation, and a `plm` component that
//! starts daemons there.

pub mod flux;
pub mod gridengine;
pub mod lsf;
pub mod pbs;
pub mod plugin;
pub mod slurm;

#[cfg(test)]
mod tests;
