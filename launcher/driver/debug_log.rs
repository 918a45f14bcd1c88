//! Prints the log that `PRUN_LOG=debug` asks for, with the lines of all daemons.

use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;
use std::time::{Duration, Instant};
use std::{env, thread};

use crate::ui::console::stdio::Blocking;

/// While this many lines wait for standard error, new ones are dropped.
const MAX_LINES: usize = 16_384;
/// How long the launcher's exit waits for the last lines.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

static UNWRITTEN: AtomicUsize = AtomicUsize::new(0);

/// When it is dropped, it waits for the last lines.
pub struct DebugLog(());

impl DebugLog {
    /// This starts a thread, so call it in the worker process.
    pub fn start() -> Option<Self> {
        env::var_os("PRUN_LOG").filter(|level| level == "debug")?;
        let (sender, lines) = mpsc::channel::<String>();
        let print = move || {
            for line in lines {
                _ = Blocking(io::stderr()).write_all((line + "\n").as_bytes());
                UNWRITTEN.fetch_sub(1, Relaxed);
            }
        };
        thread::Builder::new().spawn(print).ok()?;
        daemon::debug_log::start(move |line| {
            let count = |lines| (lines < MAX_LINES).then_some(lines + 1);
            UNWRITTEN.fetch_update(Relaxed, Relaxed, count).is_ok() && sender.send(line).is_ok()
        });
        log::debug!("prun {}, build {}", env!("CARGO_PKG_VERSION"), prm::plm::build::own());
        Some(Self(()))
    }
}

impl Drop for DebugLog {
    fn drop(&mut self) {
        let start = Instant::now();
        while UNWRITTEN.load(Relaxed) > 0 && start.elapsed() < FLUSH_TIMEOUT {
            thread::sleep(Duration::from_millis(1));
        }
    }
}
