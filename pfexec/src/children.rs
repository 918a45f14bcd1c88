//! The worker's children: ranks, and helpers such as `ssh`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, BorrowedFd, RawFd};
use std::path::Path;
use std::rc::Rc;
use std::time::Instant;
use std::{env, io};

use nix::sys::signal::{Signal as Known, kill, killpg};
use nix::unistd::Pid;
use tokio::net::unix::pipe;
use tokio::sync::oneshot;

use crate::inheritance::Inheritance;
use crate::{Exit, Program, Signal, locate, stdio, tree};

/// A running child.
#[derive(Debug)]
pub struct Child(oneshot::Receiver<Exit>);

impl Child {
    /// Waits for the end. Safe to cancel, but not to call again once it has answered.
    pub async fn exit(&mut self) -> Exit {
        (&mut self.0).await.unwrap_or(Exit::Killed(Signal::KILL))
    }
}

/// A child that works for prun, with pipes for its standard streams.
#[derive(Debug)]
pub struct Helper {
    pub stdin: pipe::Sender,
    pub stdout: pipe::Receiver,
    pub stderr: pipe::Receiver,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Rank,
    Helper,
}

/// A shared handle on the children that have not been reaped. Only they are signalled, so a
/// recycled process id is never hit.
#[derive(Clone, Debug)]
pub struct Children {
    running: Rc<RefCell<Running>>,
    inheritance: Rc<Inheritance>,
}

type Running = HashMap<Pid, (Role, oneshot::Sender<Exit>)>;

impl Children {
    pub(crate) fn new(inheritance: Inheritance) -> Self {
        Self { running: Rc::default(), inheritance: Rc::new(inheritance) }
    }

    /// Starts a rank with `variables` added, and each descriptor under the number beside it.
    pub fn start_rank(
        &self,
        program: &Program,
        variables: &[CString],
        descriptors: &[(BorrowedFd<'_>, RawFd)],
    ) -> io::Result<Child> {
        let pid = program.spawn(variables, descriptors, &self.inheritance)?;
        Ok(self.adopt(pid, Role::Rank))
    }

    /// Starts a command from our own `PATH`, in our own environment and directory.
    pub fn start_helper(&self, command: &[OsString]) -> io::Result<Helper> {
        let here = Path::new(".");
        let path = locate(&command[0], env::var_os("PATH").as_deref(), here)?;
        let program = Program::new(&path, command, env::vars_os(), here)?;
        let (stdin, input) = stdio::pipe_to_child()?;
        let (stdout, output) = stdio::pipe_from_child()?;
        let (stderr, errors) = stdio::pipe_from_child()?;
        let descriptors = [(input.as_fd(), 0), (output.as_fd(), 1), (errors.as_fd(), 2)];
        let pid = program.spawn(&[], &descriptors, &self.inheritance)?;
        self.adopt(pid, Role::Helper);
        Ok(Helper { stdin, stdout, stderr })
    }

    fn adopt(&self, pid: Pid, role: Role) -> Child {
        let (sender, receiver) = oneshot::channel();
        self.running.borrow_mut().insert(pid, (role, sender));
        Child(receiver)
    }

    /// Collects every child that has ended, orphans included.
    pub(crate) fn reap(&self) {
        while let Some((pid, exit)) = tree::reap() {
            if let Some((_, waiter)) = self.running.borrow_mut().remove(&pid) {
                _ = waiter.send(exit);
            }
        }
    }

    fn pids(&self, wanted: Role) -> Vec<Pid> {
        let running = self.running.borrow();
        running.iter().filter(|(_, (role, _))| *role == wanted).map(|(&pid, _)| pid).collect()
    }

    /// Signals each rank's process group. TSTP stops, and CONT resumes, all that ranks started.
    pub fn signal_ranks(&self, signal: Signal) {
        let Ok(known) = Known::try_from(signal.0) else { return };
        // Nothing can ignore SIGSTOP, so the whole job stops.
        let known = if signal == Signal::TSTP { Known::SIGSTOP } else { known };
        for rank in self.pids(Role::Rank) {
            _ = killpg(rank, known).or_else(|_| kill(rank, known));
            if signal.asks_to_end() {
                // A stopped process would not act on the request.
                _ = killpg(rank, Known::SIGCONT);
            }
        }
        if matches!(signal, Signal::TSTP | Signal::CONT | Signal::KILL) {
            for pid in tree::descendants(&self.pids(Role::Helper)) {
                _ = kill(pid, known);
            }
        }
    }

    /// Kills the ranks and all that they started, and waits until they are gone.
    pub async fn sweep(&self) {
        let start = Instant::now();
        while tree::kill_descendants(&self.pids(Role::Helper)) && start.elapsed() < tree::PATIENCE {
            tokio::time::sleep(tree::PAUSE).await;
            self.reap();
        }
    }

    pub(crate) fn has_helpers(&self) -> bool {
        self.reap();
        !self.pids(Role::Helper).is_empty()
    }

    /// [`Self::sweep`], for when the runtime has gone.
    pub(crate) fn sweep_blocking(&self) {
        self.reap();
        tree::end(&self.pids(Role::Helper));
    }
}
