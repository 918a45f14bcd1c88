//! Taking the stacks of ranks that crash, under `--stack-traces`.
//!
//! The ranks preload the library of `pstat/crash_handler.c`. A process that is about to die connects to
//! the step's socket, and waits until that connection is closed. No process is traced before that.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::net;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use mca::Environment;
use nix::sys::statvfs::{FsFlags, statvfs};
use pfexec::{Children, Exit, Signal, run_blocking};
use protocol::{Crash, CrashStacks, Warning, crash_signal};
use rmaps::Rank;
use tokio::io::AsyncReadExt;
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout_at};

use crate::pstat;
use crate::pstat::stacks::{self, Subject};
use crate::pstat::tracer::Tracer;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/crash_handler.so"));
/// The most processes that are served at one time. Others wait in the socket's queue.
const MAX_WAITING: usize = 1024;
/// The pause after a failed `accept`, as when no descriptor is free.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
const UNNOTICED: &str = "no crash was noticed; the program may be linked statically, \
                         have lost LD_PRELOAD, or have blocked the signal";

/// The library and the socket, in the job's directory.
pub(super) struct CrashFiles {
    library: PathBuf,
    socket: PathBuf,
    listener: net::UnixListener,
}

impl CrashFiles {
    /// Warns if this node will not be able to show a stack. It may block.
    pub fn create(directory: &Path, warnings: &mut Vec<Warning>) -> Result<Self, String> {
        let files =
            Self::write(directory).map_err(|it| format!("{it}; set TMPDIR to another place"));
        let obstacle = files.as_ref().err().cloned().or_else(stacks::known_obstacle);
        warnings.extend(obstacle.map(Warning::NoCrashStacks));
        files
    }

    fn write(directory: &Path) -> Result<Self, String> {
        if directory.as_os_str().as_encoded_bytes().iter().any(|it| b" :$".contains(it)) {
            return Err("LD_PRELOAD cannot name a directory with a space, a colon or a $".into());
        }
        if statvfs(directory).is_ok_and(|it| it.flags().contains(FsFlags::ST_NOEXEC)) {
            return Err("the session directory is mounted with noexec".into());
        }
        let (library, socket) = (directory.join("crash_handler.so"), directory.join("crashes"));
        // An earlier try may have left them.
        _ = (fs::remove_file(&library), fs::remove_file(&socket));
        let listener = fs::write(&library, LIBRARY)
            .and_then(|()| net::UnixListener::bind(&socket))
            .and_then(|listener| listener.set_nonblocking(true).map(|()| listener))
            .map_err(|error| format!("cannot use the session directory: {error}"))?;
        Ok(Self { library, socket, listener })
    }

    /// The library comes after those that are preloaded already, since some of them must be first.
    pub fn add_variables(&self, variables: &mut Environment) {
        let mut append = |name: &str, text: OsString| {
            let value = variables.entry(name.into()).or_default();
            if !value.is_empty() {
                value.push(":");
            }
            value.push(text);
        };
        append("LD_PRELOAD", self.library.clone().into());
        // The library sets this as a default too, but a program's own defaults replace that.
        append("ASAN_OPTIONS", "verify_asan_link_order=0".into());
        variables.insert("PRUN_CRASH_SOCKET".into(), self.socket.clone().into());
    }
}

/// For each rank, the last crash among its processes.
type Noticed = Rc<RefCell<HashMap<Rank, (Signal, Crash)>>>;

/// The crashes of one step. When it is dropped, no process waits any longer.
#[derive(Default)]
pub(super) struct Crashes {
    noticed: Noticed,
    /// Why a crash that was not noticed has no stack. `None` if no stacks are wanted.
    reason: Option<String>,
    server: JoinSet<()>,
}

impl Crashes {
    pub fn listen(files: Result<CrashFiles, String>, size: u32, children: &Children) -> Self {
        let mut crashes = Self::default();
        let listener =
            files.and_then(|it| UnixListener::from_std(it.listener).map_err(|it| it.to_string()));
        crashes.reason = Some(listener.as_ref().err().map_or(UNNOTICED, |it| it).into());
        if let Ok(listener) = listener {
            let noticed = crashes.noticed.clone();
            crashes.server.spawn_local(serve(listener, size, children.clone(), noticed));
        }
        crashes
    }

    /// What to tell the head about a rank that has ended, if a signal was the cause. `pid` is the rank's.
    pub fn explain(&self, rank: Rank, pid: Option<u32>, exit: Exit) -> Option<Crash> {
        let noticed = self.noticed.borrow_mut().remove(&rank);
        // prun itself ends ranks with the other signals.
        let is_killed = matches!(exit, Exit::Killed(it) if !it.asks_to_end() && it != Signal::KILL);
        let pid = pid.filter(|_| is_killed);
        match (crash_signal(exit), noticed) {
            (Some(signal), Some((noticed, crash))) if signal == noticed => Some(crash),
            (Some(_), _) => {
                let stacks = CrashStacks { native: self.reason.clone().map(Err), python: None };
                Some(Crash { pid, stacks })
            }
            (None, _) => is_killed.then(|| Crash { pid, ..Crash::default() }),
        }
    }
}

/// Processes that crash together are released together. Otherwise the first one's exit would end the
/// job, and the others would be killed before their stacks are taken.
async fn serve(listener: UnixListener, size: u32, children: Children, noticed: Noticed) {
    loop {
        let first = accept(&listener).await;
        let tracer = Rc::new(Tracer::new(&children));
        let take = |link| take_stacks(link, size, tracer.clone(), noticed.clone());
        let (mut traces, mut waiting) = (JoinSet::new(), Vec::new());
        traces.spawn_local(take(first));
        while !traces.is_empty() {
            tokio::select! {
                link = accept(&listener), if traces.len() + waiting.len() < MAX_WAITING => {
                    traces.spawn_local(take(link));
                }
                link = traces.join_next() => waiting.push(link),
            }
        }
    }
}

async fn accept(listener: &UnixListener) -> UnixStream {
    loop {
        match listener.accept().await {
            Ok((link, _)) => return link,
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

/// The process waits for as long as the returned connection is open. `size` is that of the job.
async fn take_stacks(
    mut link: UnixStream,
    size: u32,
    tracer: Rc<Tracer>,
    noticed: Noticed,
) -> Option<UnixStream> {
    let mut notice = [[0; 4]; 3];
    timeout_at(tracer.deadline, link.read_exact(notice.as_flattened_mut())).await.ok()?.ok()?;
    let [rank, signal, thread] = notice.map(u32::from_ne_bytes);
    let (rank, signal) = ((rank < size).then_some(Rank(rank))?, Signal::numbered(signal as i32)?);
    let pid = link.peer_cred().ok()?.pid()? as u32;
    let lookup = run_blocking(move || (pstat::is_wrapper(pid), pstat::thread_id(pid, thread)));
    let (is_wrapper, thread) = timeout_at(tracer.deadline, lookup).await.unwrap_or((false, thread));
    // A wrapper such as `timeout` sends itself the signal that has killed its child.
    if is_wrapper && noticed.borrow().get(&rank).is_some_and(|(earlier, _)| *earlier == signal) {
        return None;
    }
    let (native, python) = tracer.trace(Subject { pid, crashed_thread: Some(thread) }).await;
    let crash = Crash { pid: Some(pid), stacks: CrashStacks { native: Some(native), python } };
    noticed.borrow_mut().insert(rank, (signal, crash));
    Some(link)
}
