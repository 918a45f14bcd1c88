//! The worker's side of its step processes. Idle ones are reused, so a short job starts only its ranks.

use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream as BlockingStream;
use std::path::Path;
use std::pin::pin;
use std::{env, io};

use nix::sys::socket::{Shutdown, shutdown};
use tokio::net::UnixStream;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio::task::spawn_local;
use tokio::time::timeout;

use crate::children::{Child, Children};
use crate::spawn::Program;
use crate::status::{Exit, Signal};
use crate::step::{Step, StepCommand, StepReport};
use crate::step_process::STEP_ARGUMENT;
use crate::{step_socket, tree};

const DEFAULT_MAX_IDLE: usize = 4;

#[derive(Debug)]
pub struct StepPool {
    children: Children,
    binary: &'static Path,
    idle: RefCell<Vec<Step>>,
    max_idle: Cell<usize>,
}

impl StepPool {
    /// `binary` is the path of prun's own executable. No process starts until one is needed.
    pub fn new(children: Children, binary: &'static Path) -> Self {
        Self { children, binary, idle: RefCell::default(), max_idle: Cell::new(DEFAULT_MAX_IDLE) }
    }

    /// Keeps every step process that comes back, since a farm will soon need them all again.
    pub fn keep_all(&self) {
        self.max_idle.set(usize::MAX);
    }

    /// Starts a step process ahead of its use, unless one is idle.
    pub fn start_ahead(&self) {
        if let Ok(step) = self.take() {
            self.put_back(step);
        }
    }

    pub fn take(&self) -> io::Result<Step> {
        let mut idle = self.idle.borrow_mut();
        idle.retain(|step| !step.commands.is_closed());
        idle.pop().map_or_else(|| self.start(), Ok)
    }

    /// Keeps a step process for reuse. The step must come from [`Self::take`], and none of its ranks'
    /// processes may be left.
    pub fn put_back(&self, step: Step) {
        let mut idle = self.idle.borrow_mut();
        if idle.len() < self.max_idle.get() {
            idle.push(step);
        }
    }

    fn start(&self) -> io::Result<Step> {
        let command = ["prun", STEP_ARGUMENT];
        let program = Program::new(self.binary, &command, env::vars_os(), Path::new("/"))?;
        let (ours, theirs) = BlockingStream::pair()?;
        ours.set_nonblocking(true)?;
        let socket = UnixStream::from_std(ours)?;
        let null = File::options().write(true).open("/dev/null")?;
        let descriptors = [(theirs.as_fd(), 0), (null.as_fd(), 1), (null.as_fd(), 2)];
        let guard = self.children.start_step_process(&program, &descriptors)?;
        let (step, commands, reports) = Step::with_channels();
        spawn_local(connect(socket, guard, commands, reports));
        Ok(step)
    }
}

/// Passes messages both ways, until the step process and its guard have ended.
async fn connect(
    socket: UnixStream,
    mut guard: Child,
    mut commands: UnboundedReceiver<StepCommand>,
    reports: UnboundedSender<StepReport>,
) {
    // The step process ends its tree when it reads end-of-file.
    let close = || _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
    let mut exchange = pin!(async {
        let sending = async {
            _ = step_socket::send(&socket, &mut commands).await;
            close();
            std::future::pending().await
        };
        let result = tokio::select! {
            result = step_socket::receive(&socket, &reports) => result,
            result = sending => result,
        };
        close();
        result.err().filter(|error| error.kind() != io::ErrorKind::ConnectionReset)
    });
    let (error, (exit, _)) = tokio::select! {
        error = &mut exchange => (error, guard.exit().await),
        // If only the guard was killed, the step process is still ending its tree.
        exit = guard.exit() => (timeout(tree::KILL_TIMEOUT, exchange).await.ok().flatten(), exit),
    };
    let signal = match exit {
        Exit::Killed(signal) => Some(signal),
        Exit::Code(code) => Signal::numbered(i32::from(code) - 128),
    };
    _ = reports.send(StepReport::Lost(match (error, signal) {
        (Some(error), _) => format!("its socket failed: {error}"),
        (None, Some(signal)) => format!("it was killed by {signal}"),
        (None, None) => format!("it exited with status {}", exit.status()),
    }));
}
