//! The frame that the launcher and the daemon share: a guarded process with a small runtime.

use std::io;

use nix::errno::Errno;
use pfexec::{Places, Session, Signals, Worker};
use tokio::runtime;
use tokio::task::LocalSet;

use crate::message::Message;
use crate::status;

/// Runs `work` in a worker, then cleans up and exits with the status that it gave.
pub fn run(
    places: &Places,
    wants_input: bool,
    work: impl AsyncFnOnce(&Worker, Signals) -> io::Result<u8>,
) -> ! {
    let session = Session::create(places).unwrap_or_else(|error| {
        Message::error(error)
            .hint("set TMPDIR to a directory that you can write to")
            .exit(status::SYSTEM)
    });
    let killed = |signal: pfexec::Signal| {
        Message::error(format!("prun's worker process was killed by {signal}")).print();
        signal.status()
    };
    let worker = pfexec::split(session, wants_input, killed)
        .unwrap_or_else(|error| explain(&error).exit(status::SYSTEM));

    let result = runtime::Builder::new_current_thread().enable_all().build().and_then(|runtime| {
        let result =
            LocalSet::new().block_on(&runtime, async { work(&worker, worker.signals()?).await });
        // This closes all links. A name lookup that still blocks is not waited for.
        runtime.shutdown_background();
        result
    });
    worker.exit(result.unwrap_or_else(|error| {
        explain(&error).print();
        status::SYSTEM
    }))
}

/// The system's own words for an exhausted limit do not say which it is.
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
