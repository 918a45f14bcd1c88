//! Taking the stacks of many processes side by side, within one time limit.

use std::thread::available_parallelism;
use std::time::Duration;

use pfexec::Children;
use procfs::{Current, Meminfo};
use protocol::Stack;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::python;
use super::stacks::{self, Subject};

/// The time for the stacks of all of a run's ranks on the node.
const TRACE_TIMEOUT: Duration = Duration::from_secs(20);
/// The least and the most debuggers that run at the same time. In between there is one for each CPU,
/// as far as the free memory allows.
const MIN_TRACES: usize = 8;
const MAX_TRACES: usize = 64;
/// What gdb may need for a large program.
const MEMORY_PER_TRACE: u64 = 512 << 20;

pub struct Tracer {
    pub deadline: Instant,
    turns: Semaphore,
    children: Children,
}

impl Tracer {
    /// The time limit starts now.
    pub fn new(children: &Children) -> Self {
        let memory = Meminfo::current().ok().and_then(|it| it.mem_available).unwrap_or(0);
        let cpus = available_parallelism().map_or(1, usize::from);
        let turns = cpus.min((memory / MEMORY_PER_TRACE) as usize).clamp(MIN_TRACES, MAX_TRACES);
        Self {
            deadline: Instant::now() + TRACE_TIMEOUT,
            turns: Semaphore::new(turns),
            children: children.clone(),
        }
    }

    /// The native stack of a process, and its Python stack if it has one.
    pub async fn trace(&self, subject: Subject) -> (Stack, Option<Stack>) {
        let _turn = self.turns.acquire().await;
        let python = python::trace(subject, &self.children, self.deadline).await;
        let mut native = stacks::trace(subject, &self.children, self.deadline).await;
        if let (Ok(frames), Some(python)) = (&mut native, &python) {
            python::cut_at_interpreter(frames, python.is_err());
        }
        (native, python)
    }
}
