//! The end of an allocation. Only Slurm can be asked about it.

mod state;
pub(crate) mod time;

/// Tells how long one Slurm job has left, and whether it has ended. It holds the job's id.
#[derive(Clone, Copy, Debug)]
pub struct Clock(pub(crate) u32);
