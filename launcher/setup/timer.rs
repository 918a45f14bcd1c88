//! Enforces `--timeout` before the event loop starts, while prun reads and creates the user's files.
//!
//! A FIFO or a stalled file system can block any of those calls, and on such a file system no signal
//! handler runs. So a thread waits for the time-out and then ends the process. The thread exists only
//! if there is a time-out, and it must be stopped before prun forks.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::status;

/// This is added to the time-out. A wait that has its own limit then ends first, and prints its more
/// exact message.
const MARGIN: Duration = Duration::from_millis(500);

/// `None` before [`start`] and after [`stop`].
static TIMER: Mutex<Option<Timer>> = Mutex::new(None);

struct Timer {
    began: Instant,
    timeout: Option<Duration>,
    /// The thread ends when the sender is dropped.
    thread: Option<(Sender<()>, JoinHandle<()>)>,
}

/// Starts to count the time. A time-out of zero means none.
pub fn start(timeout: Option<Duration>) {
    *lock() = Some(Timer { began: Instant::now(), timeout: None, thread: None });
    update(timeout);
}

/// Replaces the time-out, if a new one is given and the timer has been started.
pub fn update(timeout: Option<Duration>) {
    if let (Some(timer), Some(timeout)) = (&mut *lock(), timeout) {
        timer.set(Some(timeout).filter(|it| !it.is_zero()));
    }
}

/// Stops the thread. Returns the deadline, if there is a time-out.
pub fn stop() -> Option<Instant> {
    let mut timer = lock().take()?;
    let deadline = timer.timeout.and_then(|it| timer.began.checked_add(it));
    timer.set(None);
    deadline
}

fn lock() -> MutexGuard<'static, Option<Timer>> {
    TIMER.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Timer {
    fn set(&mut self, timeout: Option<Duration>) {
        if std::mem::replace(&mut self.timeout, timeout) == timeout {
            return;
        }
        if let Some((cancel, thread)) = self.thread.take() {
            drop(cancel);
            _ = thread.join();
        }
        let Some(timeout) = timeout else { return };
        let left = timeout.saturating_add(MARGIN).saturating_sub(self.began.elapsed());
        let (cancel, cancelled) = mpsc::channel();
        let wait = move || {
            if cancelled.recv_timeout(left) == Err(RecvTimeoutError::Timeout) {
                time_out(timeout)
            }
        };
        self.thread = thread::Builder::new().spawn(wait).ok().map(|thread| (cancel, thread));
    }
}

fn time_out(timeout: Duration) -> ! {
    pfexec::print_unless_blocked(&format!(
        "prun: error: the job did not start within {} s\n  \
         hint: a file that prun needs may be a FIFO, or on a file system that does not answer\n",
        timeout.as_secs_f64()
    ));
    pfexec::exit_now(status::TIMED_OUT)
}
