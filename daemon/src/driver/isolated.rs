//! Noticing an MPI program from which a wrapper has taken prun's variables, as `env -i` does.
//!
//! Such a program cannot find the server. It runs as a world of one rank, and reports no error.
//! Only a running process proves this, so a program that ends within milliseconds may go unnoticed.

use std::fs;
use std::time::Duration;

use rmaps::Proc;
use tokio::sync::watch::Receiver;
use tokio::time::timeout;

use crate::node::{StepEvent, StepEvents};

/// The pause before each look grows by half, from the first value to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(8);
const LAST_PAUSE: Duration = Duration::from_secs(60);
/// A library finds its server through one of these.
const VARIABLES: [&str; 3] = ["PMIX_NAMESPACE=", "PMI_FD=", "PMI_PORT="];

/// Looks at the process group of one rank now and then, for its first few minutes or until its step
/// is `swept`.
pub(super) async fn watch(proc: Proc, pid: u32, events: StepEvents, mut swept: Receiver<bool>) {
    let mut pause = FIRST_PAUSE;
    while pause < LAST_PAUSE && timeout(pause, swept.changed()).await.is_err() {
        pause += pause / 2;
        // Reading these files blocks while their process waits for a stalled file system.
        let answer = pfexec::run_blocking(move || {
            let group = pfexec::process_group(pid);
            (!group.is_empty()).then(|| group.into_iter().any(is_isolated))
        });
        match answer.await {
            Some(true) => return events.push(StepEvent::Isolated(proc)),
            Some(false) => {}
            // The rank has ended.
            None => return,
        }
    }
}

fn is_isolated(pid: u32) -> bool {
    let read = |file| fs::read(format!("/proc/{pid}/{file}")).ok();
    let lacks_variables = |environment: Vec<u8>| {
        let mut entries = environment.split(|&byte| byte == 0);
        !entries.any(|entry| VARIABLES.iter().any(|it| entry.starts_with(it.as_bytes())))
    };
    let has_mpi = |maps: Vec<u8>| {
        let maps = String::from_utf8_lossy(&maps);
        maps.lines().filter_map(|line| line.rsplit('/').next()).any(pmdl::linked::is_mpi)
    };
    // Twice, since the environment also reads as empty in the middle of an exec.
    (0..2)
        .all(|_| read("environ").is_some_and(lacks_variables) && read("maps").is_some_and(has_mpi))
}
