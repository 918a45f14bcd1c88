//! What the benchmarks share. `benches/run` starts each inside a test cluster.

#![allow(dead_code, reason = "no benchmark needs all of it")]

pub mod chart;

use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub const PRUN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/installed/bin/prun");
pub const CTL: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/installed/bin/prun-ctl");
/// A directory that all hosts see. It is removed with the cluster.
pub const SCRATCH: &str = "/run/testbed";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Launcher {
    Prun,
    Hydra4,
    Hydra5,
    OpenMpi4,
    OpenMpi5,
}

impl Launcher {
    pub fn name(self) -> &'static str {
        ["prun", "Hydra 4", "Hydra 5", "Open MPI 4", "Open MPI 5"][self as usize]
    }

    /// The launcher's command line. In `arguments`, `HOSTS` stands for its option that lists hosts.
    pub fn words(self, arguments: &str) -> Vec<String> {
        let open_mpi = "--allow-run-as-root --oversubscribe";
        let (program, options, hosts) = match self {
            Self::Prun => (PRUN.into(), "", "-H"),
            Self::Hydra4 => ("/usr/bin/mpiexec.hydra".into(), "", "-hosts"),
            Self::Hydra5 => (peer("mpich5/bin/mpiexec.hydra"), "", "-hosts"),
            Self::OpenMpi4 => ("/usr/bin/mpirun.openmpi".into(), open_mpi, "-H"),
            Self::OpenMpi5 => (peer("openmpi5/bin/mpirun"), open_mpi, "-H"),
        };
        [program]
            .into_iter()
            .chain(
                format!("{options} {}", arguments.replace("HOSTS", hosts))
                    .split_whitespace()
                    .map(str::to_owned),
            )
            .collect()
    }
}

/// A program of the build that `BASELINE` names, with which this build is compared.
pub fn baseline(program: &str) -> Option<String> {
    env::var("BASELINE").ok().map(|directory| format!("{directory}/{program}"))
}

pub fn peer(path: &str) -> String {
    format!("{ROOT}/target/peers/{path}")
}

/// Whether the command line selects the benchmark with this name.
pub fn is_wanted(work: &str) -> bool {
    env::args()
        .skip(1)
        .find(|word| !word.starts_with("--"))
        .is_none_or(|filter| work.contains(&filter))
}

pub fn command(words: &[impl AsRef<std::ffi::OsStr>]) -> Command {
    let mut command = Command::new(&words[0]);
    // Cargo's own search path would slow the start of every program.
    command
        .args(&words[1..])
        .env_remove("LD_LIBRARY_PATH")
        .current_dir(SCRATCH)
        .stdin(Stdio::null());
    command
}

/// The output of a script that must succeed.
pub fn shell(script: &str) -> String {
    let output = command(&["bash", "-ec", script]).stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "{script}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn hosts(count: u32) -> String {
    Vec::from_iter((1..=count).map(|host| format!("n{host}"))).join(",")
}

/// A number in a process's `status`, such as `RssAnon`.
pub fn kilobytes(pid: &str, field: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1)?.parse().ok())
        .unwrap_or(0)
}

/// The worker of the prun with this process id.
pub fn worker_of(guard: impl std::fmt::Display) -> String {
    fs::read_to_string(format!("/proc/{guard}/task/{guard}/children"))
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// Waits until the launcher has a child process, or has ended.
pub fn wait_for_worker(launcher: &mut Child) {
    while worker_of(launcher.id()).is_empty() && launcher.try_wait().unwrap().is_none() {
        thread::sleep(Duration::from_millis(1));
    }
}
