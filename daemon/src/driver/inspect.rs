//! Looking at a run's ranks as processes: what they use, and their stacks.

use std::rc::Rc;
use std::time::Duration;

use pfexec::{Children, Usage, run_blocking};
use pmix::{Activity, Fence};
use protocol::{NodeState, RankState};
use rmaps::Proc;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::pstat::stacks::Subject;
use crate::pstat::tracer::Tracer;
use crate::pstat::{self, Processes};

/// Reading a process's files in `/proc` can block while that process waits for a stalled file system.
/// After this time the answer goes without the figures.
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(2);

/// Each rank comes with its pid.
pub(super) async fn inspect(
    ranks: Vec<(Proc, u32, Activity)>,
    fences: Vec<Fence>,
    wants_stacks: bool,
    children: &Children,
) -> NodeState {
    let pids = Vec::from_iter(ranks.iter().map(|&(_, pid, _)| pid));
    let sample = run_blocking(move || {
        // A run that has no ranks here does not pay for reading all processes.
        let processes = std::cell::LazyCell::new(Processes::sample);
        let ranks = pids.into_iter().map(|pid| (processes.usage(pid), processes.worker(pid)));
        (pstat::sample_machine(), Vec::from_iter(ranks))
    });
    let (machine, figures) = timeout(SAMPLE_TIMEOUT, sample).await.unwrap_or_default();
    let mut state = NodeState { machine, ranks: Vec::new(), fences };
    let tracer = wants_stacks.then(|| Rc::new(Tracer::new(children)));
    let mut traces = JoinSet::new();
    for (index, (proc, pid, activity)) in ranks.into_iter().enumerate() {
        let (usage, worker) = figures.get(index).copied().unwrap_or((Usage::default(), pid));
        state.ranks.push(RankState { proc, pid, activity, usage, stack: None, python_stack: None });
        if let Some(tracer) = tracer.clone() {
            let subject = Subject { pid: worker, crashed_thread: None };
            traces.spawn_local(async move { (index, tracer.trace(subject).await) });
        }
    }
    for (index, (native, python)) in traces.join_all().await {
        (state.ranks[index].stack, state.ranks[index].python_stack) = (Some(native), python);
    }
    state
}
