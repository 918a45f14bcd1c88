//! Threads for calls that may block without end, as those on a stalled file system do.
//!
//! A call never waits for another one: if no thread is idle, a new one starts. tokio's own pool does
//! not fit, because its threads exit when idle, and it panics if it cannot start one.

use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::mpsc::{self, SendError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use nix::fcntl::{FcntlArg, fcntl};
use tokio::sync::oneshot;

/// A thread exits after its call if this many others are idle.
const MAX_IDLE: usize = 4;

/// The work calls its argument, which marks the thread as idle, before it delivers the result. So
/// the caller's next call can reuse the thread.
type Work = Box<dyn FnOnce(&mut dyn FnMut()) + Send>;

struct Call {
    work: Work,
    starts_children: bool,
}

fn idle_threads() -> MutexGuard<'static, Vec<Sender<Call>>> {
    static IDLE: Mutex<Vec<Sender<Call>>> = Mutex::new(Vec::new());
    IDLE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Starts `work` on another thread at once. The work continues even if the returned future is dropped.
/// If no thread can be started, the work runs on the calling thread.
pub fn run_blocking<T: Send + 'static, F: FnOnce() -> T + Send + 'static>(
    work: F,
) -> impl Future<Output = T> + use<T, F> {
    let result = run(work, false);
    async { result.await.expect("a thread has panicked") }
}

/// Like [`run_blocking`]. If `starts_children` is set, the thread never exits, because a child gets its
/// parent-death signal when the thread that started it ends.
pub(crate) fn run<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
    starts_children: bool,
) -> oneshot::Receiver<T> {
    let (sender, result) = oneshot::channel();
    let work = Box::new(move |become_idle: &mut dyn FnMut()| {
        let value = work();
        become_idle();
        _ = sender.send(value);
    });
    let idle = idle_threads().pop();
    if let Err(SendError(call)) = idle.unwrap_or_else(start).send(Call { work, starts_children }) {
        (call.work)(&mut || ());
    }
    result
}

/// Starts a thread and returns its channel. The channel is closed if the thread could not be started.
fn start() -> Sender<Call> {
    let (sender, calls) = mpsc::channel::<Call>();
    let own = sender.clone();
    _ = thread::Builder::new().spawn(move || {
        let (mut is_parent, mut stays) = (false, true);
        while stays && let Ok(call) = calls.recv() {
            is_parent |= call.starts_children;
            (call.work)(&mut || {
                let mut idle = idle_threads();
                stays = is_parent || idle.len() < MAX_IDLE;
                idle.extend(stays.then(|| own.clone()));
            });
        }
    });
    sender
}

/// Makes room for this many descriptors in the kernel's table. Once a process has a second thread,
/// each growth of that table takes many milliseconds.
pub fn reserve_descriptors(count: u64) {
    let lowest = FcntlArg::F_DUPFD_CLOEXEC(count.try_into().unwrap_or(i32::MAX));
    if let Ok(copy) = fcntl(io::stderr().as_fd(), lowest) {
        // SAFETY: the copy is new, so nothing else owns it.
        drop(unsafe { OwnedFd::from_raw_fd(copy) });
    }
}
