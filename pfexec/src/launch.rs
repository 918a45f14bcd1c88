//! Starting the ranks of one step, each with its pipes and its socket. This blocks while a file system stalls.

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};
use std::{io, thread};

use nix::errno::Errno;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedSender;

use crate::affinity::CpuMask;
use crate::inheritance::Inheritance;
use crate::spawn::{Program, SpawnOptions, StartError};
use crate::stdio::{self, TerminalSize};
use crate::threads;

/// With fewer ranks, starting another thread costs more than it saves.
const MIN_RANKS_PER_THREAD: usize = 8;
const MAX_THREADS: usize = 4;

/// Everything that is needed to start the ranks of a step, which is one job's part on one node.
#[derive(Debug, Serialize, Deserialize)]
pub struct Launch {
    pub programs: Vec<Program>,
    pub ranks: Vec<RankSpec>,
    /// Ranks write to terminals of this size, or else to pipes.
    pub terminal: Option<TerminalSize>,
    /// A rank's standard error is its standard output.
    pub merges_streams: bool,
    /// The descriptor number at which each rank finds its socket, if it gets one.
    pub socket_number: Option<RawFd>,
    /// There is one rank. If it leaves no process behind, the step ends with it and needs no sweep.
    pub ends_by_itself: bool,
    /// Signals go to each rank's own process and not to its group, unless they stop, resume or kill.
    pub signals_ranks_only: bool,
    /// The files for [`RankSpec::file_numbers`], in the order of the ranks.
    #[serde(skip)]
    pub files: Vec<OwnedFd>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct RankSpec {
    /// An index into [`Launch::programs`].
    pub program: usize,
    /// Added to the program's environment.
    pub variables: Vec<CString>,
    /// The CPUs that the rank is bound to. If there are none, it is not bound.
    pub cpus: Vec<u32>,
    /// Standard input is a pipe from us. Otherwise it is `/dev/null`, or one of the given files.
    pub has_input_pipe: bool,
    /// All three standard streams are a controlling terminal of this size. Its master side takes the
    /// places of our ends of stdout and stdin.
    pub terminal: Option<TerminalSize>,
    /// The rank stops before its program's first instruction, until it gets SIGCONT.
    pub is_held: bool,
    /// For each of these descriptor numbers, the rank gets the next file of [`Launch::files`].
    pub file_numbers: Vec<RawFd>,
}

/// Why a rank did not start.
#[derive(Debug, Serialize, Deserialize)]
pub enum StartFailure {
    /// The program was not found on its search path.
    NotFound,
    /// The directory cannot be entered, with the `errno`.
    Directory(i32),
    /// The program cannot be executed, with the `errno`.
    Exec(i32),
    /// There are no more processes, descriptors or memory.
    Resources(String),
    /// The rank's CPUs or memory policy cannot be used.
    RankSetup(String),
}

impl From<StartError> for StartFailure {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Exec(Errno::EAGAIN | Errno::ENOMEM | Errno::EMFILE | Errno::ENFILE)
            | StartError::Resources(_) => Self::Resources(error.to_string()),
            StartError::Exec(errno) => Self::Exec(errno as i32),
            StartError::NotFound => Self::NotFound,
            StartError::Directory(errno) => Self::Directory(errno as i32),
            StartError::Binding(_) | StartError::Memory(_) => Self::RankSetup(error.to_string()),
        }
    }
}

/// A rank's pid, and our ends of its stdout, its stderr, its socket and, if that is a pipe, its stdin.
pub(crate) type StartResult = Result<(Pid, Vec<OwnedFd>), StartError>;

impl Launch {
    /// Starts the ranks, and reports them in order. It goes on after a failure, since `--keep-going`
    /// needs the other ranks. It stops once `results` is closed.
    pub(crate) fn run(
        mut self,
        inheritance: &Arc<Inheritance>,
        results: &UnboundedSender<StartResult>,
    ) {
        let (count, mut files) = (self.thread_count(), std::mem::take(&mut self.files).into_iter());
        let mut shares = Vec::from_iter((0..count).map(|_| Vec::new()));
        for (index, rank) in self.ranks.iter().enumerate() {
            shares[index % count]
                .push((index, Vec::from_iter(files.by_ref().take(rank.file_numbers.len()))));
        }
        let launch = Arc::new(self);
        let start_all = |share: Vec<(usize, Vec<OwnedFd>)>| {
            let (launch, inheritance, results) =
                (launch.clone(), inheritance.clone(), results.clone());
            let wanted = share.into_iter().take_while(move |_| !results.is_closed());
            wanted
                .map(move |(index, given)| launch.start(&launch.ranks[index], &given, &inheritance))
        };
        let own = start_all(shares.remove(0));
        let others = Vec::from_iter(shares.into_iter().map(|share| {
            let ((sender, receiver), started) = (mpsc::channel(), start_all(share));
            threads::run(move || started.for_each(|result| _ = sender.send(result)), true);
            receiver
        }));
        for result in own {
            _ = results.send(result);
            others.iter().flat_map(Receiver::recv).for_each(|result| _ = results.send(result));
        }
        // The caller takes our return to mean that no more rank can start.
        others.into_iter().flatten().for_each(drop);
    }

    /// A thread sleeps until its child has executed, so one thread alone leaves CPUs idle.
    fn thread_count(&self) -> usize {
        let wanted = (self.ranks.len() / MIN_RANKS_PER_THREAD).min(MAX_THREADS);
        if wanted < 2 {
            return 1;
        }
        thread::available_parallelism().map_or(1, |cpus| wanted.min(cpus.get()))
    }

    fn start(&self, rank: &RankSpec, given: &[OwnedFd], inheritance: &Inheritance) -> StartResult {
        // A system has only a few thousand pseudo-terminals. If none is left, a rank that would only
        // write to one gets a pipe, and the job still runs.
        let terminal = match rank.terminal {
            Some(size) => Some(stdio::terminal_from_child(size)?),
            None => self.terminal.and_then(|size| stdio::terminal_from_child(size).ok()),
        };
        let (output, stdout) = terminal.map_or_else(stdio::pipe_from_child, io::Result::Ok)?;
        let takes_terminal = rank.terminal.is_some();
        let (input, stdin) = match rank.has_input_pipe {
            _ if takes_terminal => (Some(output.try_clone()?), stdout.try_clone()?),
            true => stdio::pipe_to_child().map(|(ours, theirs)| (Some(ours), theirs))?,
            false => (None, File::open("/dev/null")?.into()),
        };
        let (errors, stderr) = stdio::pipe_from_child()?;
        let (socket, theirs) = self.socket_number.map(|_| UnixStream::pair()).transpose()?.unzip();
        socket.iter().try_for_each(|socket| socket.set_nonblocking(true))?;

        let mut descriptors = vec![
            (stdin.as_fd(), 0),
            (stdout.as_fd(), 1),
            (if self.merges_streams || takes_terminal { &stdout } else { &stderr }.as_fd(), 2),
        ];
        descriptors.extend(theirs.as_ref().map(AsFd::as_fd).zip(self.socket_number));
        // These come last, so one of them can replace standard input.
        descriptors.extend(given.iter().map(AsFd::as_fd).zip(rank.file_numbers.iter().copied()));
        let mask = (!rank.cpus.is_empty()).then(|| CpuMask::of(&rank.cpus));
        let program = &self.programs[rank.program];
        let options = SpawnOptions { cpus: mask.as_ref(), takes_terminal, is_held: rank.is_held };
        let pid = program.spawn(&rank.variables, &descriptors, options, inheritance)?;
        Ok((pid, [output, errors].into_iter().chain(socket.map(Into::into)).chain(input).collect()))
    }
}
