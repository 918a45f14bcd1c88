//! When a Slurm allocation ends, from libslurm.

#![allow(unsafe_code)]

use std::ffi::OsString;
use std::time::Duration;
use std::{io, ptr};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_LAZY};
use pfexec::Children;

use super::Clock;
use crate::plm::bootstrap::OWN_BINARY;

#[allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code, unsafe_op_in_unsafe_fn)]
mod bindings {
    include!("../../bindings/slurm.rs");
}

pub const HELPER_ARGUMENT: &str = "--slurm-time";
/// The sonames of Slurm 20.11 to 25.11. In 26.05, `slurm_get_rem_time` takes a structure in place of
/// a job id.
const CHECKED_ABIS: std::ops::RangeInclusive<i64> = 36..=44;

impl Clock {
    pub async fn remaining(self, children: &Children) -> io::Result<Duration> {
        let answer = children
            .ask(&[OWN_BINARY.into(), HELPER_ARGUMENT.into(), self.0.to_string().into()], |_| true)
            .await?;
        answer.parse().map(Duration::from_secs).map_err(io::Error::other)
    }
}

/// Prints the seconds that a job has left. This runs in a separate process, because libslurm exits
/// if it finds an error in the configuration.
pub fn print_remaining(arguments: &[OsString]) -> io::Result<()> {
    let job = arguments
        .first()
        .and_then(|id| id.to_str()?.parse().ok())
        .ok_or(io::ErrorKind::InvalidInput)?;
    // SAFETY: in each of these releases, the three functions have the signatures that were bound.
    let slurm = CHECKED_ABIS.rev().find_map(|abi| unsafe {
        // Slurm's own plug-ins take symbols from the library without linking to it.
        let library =
            Library::open(Some(format!("libslurm.so.{abi}")), RTLD_LAZY | RTLD_GLOBAL).ok()?;
        let slurm = bindings::Slurm::from_library(library).ok()?;
        (slurm.slurm_api_version() >> 16 & 0xff == abi).then_some(slurm)
    });
    let slurm =
        slurm.ok_or_else(|| io::Error::other("there is no libslurm of Slurm 20.11 to 25.11"))?;
    // SAFETY: a null path means the default configuration.
    let seconds = unsafe {
        slurm.slurm_init(ptr::null());
        slurm.slurm_get_rem_time(job)
    };
    if seconds < 0 {
        return Err(io::Error::other(format!("Slurm does not tell when job {job} ends")));
    }
    println!("{seconds}");
    Ok(())
}
