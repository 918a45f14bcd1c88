//! The start that the launcher and the daemon share: fork into guard and worker, and run an event loop.

use std::time::Duration;
use std::{future, io};

use nix::errno::Errno;
use pfexec::{EndReason, GuardOptions, GuardTask, Places, Session, Signals, Worker, WorkerLost};
use tokio::runtime;
use tokio::task::LocalSet;

use crate::setup::timer;
use crate::status;
use crate::ui::message::Message;

/// A local job that ends sooner than this does not pay for [`Worker::watch_guard`].
const WATCH_DELAY: Duration = Duration::from_millis(20);

pub const DAEMON_GUARD: GuardOptions =
    GuardOptions { wants_input: false, deadline: None, watches_links: true, task: None };

/// Runs the launcher's `work` in a worker, then cleans up and exits with the status that it gave.
pub fn run(
    places: &Places,
    wants_input: bool,
    task: Option<GuardTask>,
    work: impl AsyncFnOnce(&Worker, Signals) -> io::Result<u8>,
) -> ! {
    run_with(places, GuardOptions { wants_input, task, ..GuardOptions::default() }, work)
}

/// Like [`run`], with all of the guard's options.
pub fn run_with(
    places: &Places,
    mut options: GuardOptions,
    work: impl AsyncFnOnce(&Worker, Signals) -> io::Result<u8>,
) -> ! {
    let session = Session::create(places).unwrap_or_else(|error| {
        Message::error(error)
            .hint("set TMPDIR to a directory that you can write to")
            .exit(status::SYSTEM)
    });
    options.deadline = timer::stop();
    let watches_links = options.watches_links;
    let worker = pfexec::split(session, options, report_lost_worker)
        .unwrap_or_else(|error| explain(&error).exit(status::SYSTEM));

    if watches_links || !worker.session.is_local() {
        worker.watch_guard();
    }
    let watch_later = async {
        tokio::time::sleep(WATCH_DELAY).await;
        worker.watch_guard();
        future::pending().await
    };
    let result = runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let result = LocalSet::new().block_on(&runtime, async {
            tokio::select! {
                biased;
                result = watch_later => result,
                result = work(&worker, worker.signals()?) => result,
            }
        });
        // This closes all links. It does not wait for a name lookup that still blocks.
        runtime.shutdown_background();
        result
    });
    worker.exit(result.unwrap_or_else(|error| {
        pfexec::print_unless_blocked(&explain(&error).to_string());
        status::SYSTEM
    }))
}

/// Runs in the guard, and returns its exit status.
fn report_lost_worker(lost: WorkerLost) -> u8 {
    let (what, status) = match lost {
        WorkerLost::Killed(signal) => (format!("was killed by {signal}"), signal.status()),
        WorkerLost::Unresponsive(reason) => {
            let (event, status) = match reason {
                EndReason::Signal(signal) => (signal.to_string(), signal.status()),
                EndReason::TimedOut => ("the time-out".into(), status::TIMED_OUT),
                EndReason::LinkClosed => ("its link closed".into(), status::SYSTEM),
            };
            (format!("did not respond after {event}, so it was killed"), status)
        }
    };
    let message = Message::error(format!("prun's worker process {what}"));
    pfexec::print_unless_blocked(&message.to_string());
    status
}

/// Names the limit that was reached, since the system's error text does not.
fn explain(error: &io::Error) -> Message {
    match error.raw_os_error().map(Errno::from_raw) {
        Some(Errno::EAGAIN | Errno::ENOMEM) => {
            Message::error(format!("cannot start prun's own processes: {error}"))
                .hint("check ulimit -u and the free memory")
        }
        Some(Errno::EMFILE) => Message::error(format!("cannot open prun's own files: {error}"))
            .hint("raise ulimit -Hn"),
        _ => Message::error(error),
    }
}
