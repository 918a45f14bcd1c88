//! Starting one rank, and watching it until it ends.

use std::ffi::OsStr;
use std::fs::File;
use std::net::TcpListener;
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::rc::Rc;

use bytes::Bytes;
use nix::errno::Errno;
use pfexec::{Child, Program, StartError, stdio};
use pmix::Client;
use rmaps::{Binding, Proc, Seat};
use tokio::net::UnixStream;
use tokio::net::unix::pipe::{Receiver, Sender};
use tokio::task::spawn_local;

use super::Driver;
use crate::environment;
use crate::iof::output::Signs;
use crate::node::Event;
use crate::plan::{Common, Plan, Stdin};
use crate::protocol::{OsError, Problem, Stream, Up};

/// Where a rank finds its listening socket, under instant-on.
pub(super) const LISTENING_DESCRIPTOR: RawFd = pmix::PMI_DESCRIPTOR + 1;

/// Our ends of a rank that runs.
pub(super) struct Started {
    pub proc: Proc,
    pub child: Child,
    streams: [Receiver; 2],
    socket: UnixStream,
}

impl Driver {
    pub(super) fn start_rank(
        &self,
        plan: &Plan,
        program: &Program,
        seat: Seat,
        local_rank: usize,
        listener: Option<TcpListener>,
        readers: &mut Vec<Sender>,
    ) -> Result<Started, StartError> {
        let proc = Proc { job: plan.job, rank: seat.rank };
        let Binding { cpus, gpu } = &plan.bindings.on(seat.node)[local_rank];
        let of_gpu = gpu
            .iter()
            .flat_map(|gpu| &gpu.variables)
            .map(|(name, value)| pfexec::variable(name.as_ref(), value.as_ref()));
        let own = environment::own(plan, seat, local_rank);
        let variables: Vec<_> = own
            .map(|(name, value)| pfexec::variable(name, &value))
            .chain(of_gpu)
            .collect::<Result<_, _>>()?;

        let stdin = match (&plan.stdin, &self.stdin) {
            (Stdin::Direct(reader), Some(ours)) if *reader == seat.rank => ours.try_clone()?,
            (stdin, _) if stdin.is_forwarded_to(seat.rank) => {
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

        let mut descriptors = vec![
            (stdin.as_fd(), 0),
            (stdout.as_fd(), 1),
            (if plan.common.merges_streams { &stdout } else { &stderr }.as_fd(), 2),
            (pmi.as_fd(), pmix::PMI_DESCRIPTOR),
        ];
        descriptors.extend(listener.as_ref().map(|it| (it.as_fd(), LISTENING_DESCRIPTOR)));
        let cpus = Vec::from_iter(self.check_in.topology.os_numbers(cpus).iter());
        let child = self.children.start_rank(program, &variables, &descriptors, &cpus)?;
        Ok(Started { proc, child, streams: [output, errors], socket })
    }

    /// Forwards the rank's output, and serves its PMI socket until it ends.
    pub(super) fn watch(
        &mut self,
        Started { proc, mut child, streams, mut socket }: Started,
        directory: &Path,
        common: &Common,
    ) {
        let (signs, reports_usage) = (Rc::new(Signs::default()), common.reports_usage);
        self.sensors.add_rank(proc, child.pid(), directory, &common.sensors, signs.clone());
        self.events.push(Event::Started(proc.job));
        for (pipe, stream) in streams.into_iter().zip([Stream::Stdout, Stream::Stderr]) {
            spawn_local(self.outlet.clone().forward(
                pipe,
                proc,
                child.pid(),
                stream,
                signs.clone(),
            ));
        }
        let (client, clients, events) =
            (Client::Pmi(proc), self.clients.clone(), self.events.clone());
        spawn_local(async move {
            let ended = tokio::select! {
                ended = child.exit() => Some(ended),
                () = clients.serve(client, &mut socket) => None,
            };
            if ended.is_some() {
                // MPICH sends its abort and exits without waiting, and the abort is the better explanation.
                events.push(Event::Received(client, unread(socket.as_fd())));
                clients.drop(client);
            }
            drop(socket);
            let (exit, usage) = if let Some(ended) = ended { ended } else { child.exit().await };
            if reports_usage {
                events.push(Event::Report(Up::Used(proc, usage)));
            }
            events.push(Event::Exited(proc, exit));
        });
    }
}

fn unread(socket: BorrowedFd<'_>) -> Bytes {
    let mut buffer = [0; 4096];
    let length = nix::unistd::read(socket, &mut buffer).unwrap_or(0);
    Bytes::copy_from_slice(&buffer[..length])
}

pub(super) fn failure_to_start(program: &OsStr, error: StartError) -> Problem {
    let program = program.display().to_string();
    match error {
        // The program itself was found when the job was prepared.
        StartError::Exec(Errno::ENOENT) => Problem::NoInterpreter(program),
        StartError::Exec(Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE)
        | StartError::Resources(_) => Problem::Resources(error.to_string()),
        StartError::Exec(errno) => Problem::NotExecutable(program, OsError(errno as i32)),
        StartError::Directory(_) | StartError::Binding(_) | StartError::Memory(_) => {
            Problem::Surroundings(error.to_string())
        }
    }
}
