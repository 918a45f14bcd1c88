//! Starting a prepared job's ranks, with what all nodes found.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;

use mca::Environment;
use nix::sys::stat::{Mode, umask};
use pfexec::Program;
use pmdl::Variables;
use pmdl::linked::Libraries;
use rmaps::{JobId, NodeId, Proc, Seat};
use tokio::sync::mpsc;
use tokio::task::{spawn_local, yield_now};

use super::prepare::unwritable;
use super::rank::{LISTENING_DESCRIPTOR, failure_to_start};
use super::{Driver, isolated};
use crate::environment;
use crate::iof::input;
use crate::node::Event;
use crate::plan::Plan;
use crate::protocol::{Problem, Up, Wiring};

/// After so many ranks the links get a turn, or a slow start would be taken for a cut.
const BURST: usize = 16;

pub(super) struct Job {
    pub plan: Arc<Plan>,
    pub node: NodeId,
    pub programs: Vec<Located>,
    /// Variables for all ranks here.
    pub facts: Variables,
    pub is_crowded: bool,
    pub is_bound: bool,
    /// By local rank, under instant-on.
    pub listeners: Vec<TcpListener>,
}

/// A program that runs here.
pub(super) struct Located {
    pub path: PathBuf,
    /// With its wrapper, if it has one.
    pub command: Vec<OsString>,
    pub libraries: Libraries,
    pub directory: PathBuf,
    pub variables: Environment,
    pub seats: Vec<Seat>,
}

impl Driver {
    pub(super) async fn start(&mut self, id: JobId, wiring: &Wiring) {
        if id == JobId::FIRST && self.stdin.is_some() {
            self.invite_tools();
        }
        let Some(mut job) = self.prepared.remove(&id) else { return };
        let (plan, mut listeners) =
            (job.plan.clone(), std::mem::take(&mut job.listeners).into_iter());
        let programs = self.complete(&mut job, wiring);
        umask(Mode::from_bits_truncate(plan.common.umask));

        let mut failure = programs.as_ref().err().cloned();
        let (mut started, mut unstarted, mut readers) = (Vec::new(), Vec::new(), Vec::new());
        let seats = job
            .programs
            .iter()
            .enumerate()
            .flat_map(|(index, it)| it.seats.iter().map(move |&seat| (index, seat)));
        for (local_rank, (index, seat)) in seats.enumerate() {
            if let (None, Ok(programs)) = (&failure, &programs) {
                match self.start_rank(
                    &plan,
                    &programs[index],
                    seat,
                    local_rank,
                    listeners.next(),
                    &mut readers,
                ) {
                    Ok(rank) => started.push((rank, &job.programs[index])),
                    Err(error) => {
                        failure = Some(failure_to_start(&job.programs[index].command[0], error))
                    }
                }
            }
            unstarted.extend(
                failure
                    .clone()
                    .map(|problem| Up::NotStarted(Proc { job: id, rank: seat.rank }, problem)),
            );
            // Not before the first rank, which would have to wait for it.
            if local_rank == 0 {
                self.oom_kills.start_counting();
            }
            if local_rank % BURST == BURST - 1 {
                yield_now().await;
            }
        }

        for (rank, program) in started {
            // One rank stands for all of its program. Without a wrapper, no variable can get lost.
            if rank.proc.rank == program.seats[0].rank
                && plan.layout.size() > 1
                && !program.libraries.has_mpi()
            {
                spawn_local(isolated::watch(rank.proc, rank.child.pid(), self.events.clone()));
            }
            self.watch(rank, &program.directory, &plan.common);
        }
        unstarted.into_iter().for_each(|report| self.events.push(Event::Report(report)));
        if !readers.is_empty() {
            let (sender, pieces) = mpsc::unbounded_channel();
            self.input = Some(sender);
            spawn_local(input::feed(readers, pieces, self.events.clone()));
        }
    }

    fn complete(&self, job: &mut Job, wiring: &Wiring) -> Result<Vec<Program>, Problem> {
        let (plan, common) = (&job.plan, &job.plan.common);
        if let Some(endpoints) = &wiring.endpoints {
            let path = self.session_of(plan.job).join("endpoints");
            fs::write(&path, endpoints.to_string()).map_err(|error| unwritable(&path, &error))?;
            job.facts.extend([
                ("PRUN_ENDPOINTS", path.into()),
                ("PRUN_LISTEN_FD", LISTENING_DESCRIPTOR.to_string().into()),
            ]);
        }
        let mut defaults = common.pnet.provide(&wiring.fabrics);
        defaults.extend(
            common
                .models
                .meeting_port()
                .zip(wiring.meeting_port)
                .map(|(name, port)| (name, port.to_string().into())),
        );
        let misleading = Vec::from_iter(plan.networks.misleading(&self.check_in.interfaces));
        let bindings = plan.bindings.on(job.node);

        let (mut programs, mut applied) = (Vec::new(), BTreeSet::new());
        for Located { path, command, libraries, directory, variables, seats } in &mut job.programs {
            let context = pmdl::Context {
                layout: &plan.layout,
                universe: plan.universe,
                host: &plan.hosts[job.node.index()],
                leader: plan.leader(),
                local_size: bindings.len(),
                crowded: job.is_crowded,
                is_bound: job.is_bound,
                has_hardware: wiring.has_hardware,
                misleading: &misleading,
                is_instant_on: common.pnet.is_instant_on,
                is_tuned: common.models.is_tuned,
                flushes_lines: common.models.flushes_lines && common.terminal.is_none(),
                libraries,
                command: &plan.apps[seats[0].app.index()].command,
                directory: directory.as_os_str(),
            };
            applied.extend(environment::add_shared(
                variables, common, &context, &job.facts, &defaults,
            ));
            // Each rank gets its own of these.
            let of_gpu = bindings
                .iter()
                .flat_map(|it| &it.gpu)
                .take(1)
                .flat_map(|gpu| &gpu.variables)
                .map(|(name, _)| OsStr::new(name));
            for name in of_gpu.chain(environment::own(plan, seats[0], 0).map(|(name, _)| name)) {
                variables.remove(name);
            }
            let program = Program::new(path, command, &*variables, directory)
                .map(|it| it.with_limits(common.limits.clone()).with_memory(common.memory.clone()));
            programs.push(program.map_err(|error| Problem::Surroundings(error.to_string()))?);
        }
        if common.reports_defaults {
            let settings =
                applied.iter().map(|(name, value)| format!("{name}={}", value.display()));
            self.events.push(Event::Report(Up::Defaults(settings.collect())));
        }
        Ok(programs)
    }
}
