//! Starting a prepared job's ranks, and watching each until it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::sync::Arc;

use bytes::Bytes;
use nix::errno::Errno;
use nix::sys::stat::{Mode, umask};
use pfexec::{Child, Program, stdio};
use pmix::Client;
use rmaps::{Binding, JobId, Proc, Seat};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::Sender;
use tokio::sync::mpsc;
use tokio::task::spawn_local;

use super::clients::Clients;
use super::{Driver, Events};
use crate::environment;
use crate::iof::input;
use crate::node::Event;
use crate::plan::{Plan, Stdin};
use crate::protocol::{OsError, Problem, Stream, Up, Wiring};

pub(super) struct Job {
    pub plan: Arc<Plan>,
    /// Each program that runs here, with its ranks.
    pub programs: Vec<(Program, Vec<Seat>)>,
}

impl Driver {
    pub(super) fn start(&mut self, id: JobId, wiring: &Wiring) {
        let Some(Job { plan, programs }) = self.prepared.remove(&id) else { return };
        umask(Mode::from_bits_truncate(plan.common.umask));
        let ranks = programs
            .iter()
            .flat_map(|(program, seats)| seats.iter().map(move |&seat| (program, seat)));
        let mut readers = Vec::new();
        let mut failure = None;
        for (local_rank, (program, seat)) in ranks.enumerate() {
            if failure.is_none() {
                let started =
                    self.start_rank(&plan, wiring, program, seat, local_rank, &mut readers);
                failure = started
                    .err()
                    .map(|error| failure_to_start(&plan.apps[seat.app.index()].command[0], &error));
            }
            self.events.push(match &failure {
                None => Event::Started(id),
                Some(problem) => Event::Report(Up::NotStarted(
                    Proc { job: id, rank: seat.rank },
                    problem.clone(),
                )),
            });
        }
        if !readers.is_empty() {
            let (sender, pieces) = mpsc::unbounded_channel();
            self.input = Some(sender);
            spawn_local(input::feed(readers, pieces, self.events.clone()));
        }
    }

    fn start_rank(
        &self,
        plan: &Plan,
        wiring: &Wiring,
        program: &Program,
        seat: Seat,
        local_rank: usize,
        readers: &mut Vec<Sender>,
    ) -> io::Result<()> {
        let proc = Proc { job: plan.job, rank: seat.rank };
        let Binding { cpus, gpu } = &plan.bindings.on(seat.node)[local_rank];
        let of_gpu = gpu
            .iter()
            .flat_map(|gpu| &gpu.variables)
            .map(|(name, value)| pfexec::variable(name.as_ref(), value.as_ref()));
        let own = environment::own(&plan.common, seat, local_rank)
            .chain(environment::wired(&plan.common, wiring));
        let variables: Vec<_> = own
            .map(|(name, value)| pfexec::variable(name, &value))
            .chain(of_gpu)
            .collect::<Result<_, _>>()?;

        let stdin = match (plan.stdin, &self.stdin) {
            (Stdin::Direct(reader), Some(ours)) if reader == seat.rank => ours.try_clone()?,
            (stdin, _) if stdin == Stdin::Everybody || stdin == Stdin::Forwarded(seat.rank) => {
                let (ours, theirs) = stdio::pipe_to_child()?;
                readers.push(ours);
                theirs
            }
            _ => File::open("/dev/null")?.into(),
        };
        // A system has only a few thousand terminals. A pipe is better than no job.
        let terminal = plan.common.terminal.and_then(|size| stdio::terminal_from_child(size).ok());
        let (output, stdout) = terminal.map_or_else(stdio::pipe_from_child, Ok)?;
        let (errors, stderr) = stdio::pipe_from_child()?;
        let (socket, pmi) = BlockingStream::pair()?;
        socket.set_nonblocking(true)?;
        let socket = UnixStream::from_std(socket)?;

        let descriptors = [
            (stdin.as_fd(), 0),
            (stdout.as_fd(), 1),
            (if plan.common.merges_streams { &stdout } else { &stderr }.as_fd(), 2),
            (pmi.as_fd(), pmix::PMI_DESCRIPTOR),
        ];
        let cpus = Vec::from_iter(self.check_in.topology.os_numbers(cpus).iter());
        let child = self.children.start_rank(program, &variables, &descriptors, &cpus)?;
        spawn_local(self.outlet.clone().forward(output, proc, child.pid(), Stream::Stdout));
        spawn_local(self.outlet.clone().forward(errors, proc, child.pid(), Stream::Stderr));
        spawn_local(watch(proc, child, socket, self.clients.clone(), self.events.clone()));
        Ok(())
    }
}

/// Serves a rank's PMI socket until the rank ends.
async fn watch(
    proc: Proc,
    mut child: Child,
    mut socket: UnixStream,
    clients: Clients,
    events: Events,
) {
    let client = Client::Pmi(proc);
    let exit = tokio::select! {
        exit = child.exit() => exit,
        () = clients.serve(client, &mut socket) => {
            drop(socket);
            return events.push(Event::Exited(proc, child.exit().await));
        }
    };
    // MPICH sends its abort and exits without waiting, and the abort is the better explanation.
    events.push(Event::Received(client, unread(socket.as_fd())));
    clients.drop(client);
    events.push(Event::Exited(proc, exit));
}

fn unread(socket: BorrowedFd<'_>) -> Bytes {
    let mut buffer = [0; 4096];
    let length = nix::unistd::read(socket, &mut buffer).unwrap_or(0);
    Bytes::copy_from_slice(&buffer[..length])
}

pub(super) fn failure_to_start(program: &OsStr, error: &io::Error) -> Problem {
    let (program, code) =
        (program.display().to_string(), error.raw_os_error().unwrap_or(Errno::EINVAL as i32));
    match Errno::from_raw(code) {
        // The program itself was found when the job was prepared.
        Errno::ENOENT => Problem::NoInterpreter(program),
        Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE => {
            Problem::Resources(OsError(code))
        }
        _ => Problem::NotExecutable(program, OsError(code)),
    }
}
