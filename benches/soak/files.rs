//! The faults that come from files: FIFOs, and a file system that never answers.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::{PRUN, ROOT, command, shell, wait_for_worker};

#[derive(Clone, Copy, Debug)]
pub enum FileFault {
    FifoWithReader,
    FifoWithoutReader,
    StalledOutput,
    StalledProgram,
}

use FileFault::*;

pub const FILE_FAULTS: [FileFault; 4] =
    [FifoWithReader, FifoWithoutReader, StalledOutput, StalledProgram];

/// The ways to end a launch that is blocked, each with the expected exit status. `None` means a
/// time-out.
const ENDINGS: [(Option<Signal>, i32); 4] = [
    (None, 124),
    (Some(Signal::SIGINT), 130),
    (Some(Signal::SIGTERM), 143),
    (Some(Signal::SIGKILL), -9),
];

/// The process that keeps the file system at `stall` from answering.
pub struct StalledMount(Child);

impl StalledMount {
    pub fn new() -> Self {
        let mut mount = command(&[&format!("{ROOT}/tests/stall"), "stall"]);
        let mut server = mount.stdout(Stdio::piped()).spawn().unwrap();
        let answer = BufReader::new(server.stdout.take().unwrap()).lines().next();
        assert!(answer.is_some(), "cannot mount a FUSE file system");
        Self(server)
    }

    pub fn pid(&self) -> u32 {
        self.0.id()
    }
}

impl Drop for StalledMount {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Starts a launch with this fault. Returns the status that it must end with, and its process.
pub fn launch(fault: FileFault, rng: &mut Rng) -> (i32, Child) {
    shell("rm -f fifo.*; mkfifo fifo.{0..3}");
    let start = |script: String| {
        let mut bash = command(&["bash", "-ec", &script]);
        bash.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let arguments = match fault {
        FifoWithReader => {
            let script = format!(
                "for rank in 0 1 2 3; do cat fifo.$rank >copy.$rank & done
                 {PRUN} -H n1:2,n2:2 -outfile-pattern fifo.%r seq 20000; wait
                 for rank in 0 1 2 3; do seq 20000 | cmp - copy.$rank; done"
            );
            return (0, start(script));
        }
        FifoWithoutReader => "-H n1:2,n2:2 -outfile-pattern fifo.%r true",
        StalledOutput => "-H n1:2,n2:2 --output-filename stall/out true",
        // Only the launcher's host has the stalled file system.
        StalledProgram => "-n 4 stall/program",
    };
    let (signal, expected) = ENDINGS[rng.usize(..ENDINGS.len())];
    let timeout = if signal.is_none() { "--timeout 0.3" } else { "" };
    let mut child = start(format!("exec {PRUN} {timeout} {arguments}"));
    if let Some(signal) = signal {
        wait_for_worker(&mut child);
        sleep(Duration::from_millis(rng.u64(..300)));
        _ = kill(Pid::from_raw(child.id() as i32), signal);
    }
    (expected, child)
}
