//! The log that `PRUN_LOG=debug` turns on. Write to it with `log::debug!`.
//!
//! Each process has one sink, which never blocks. A daemon's is the link to its parent, and the
//! launcher's is its standard error. Users paste this log into bug reports, so never log a
//! variable's value, a key, a command line, or what a rank wrote or sent.

use std::fmt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use log::{LevelFilter, Log, Metadata, Record};

/// In characters. The rest of a longer line is left out.
const MAX_TEXT: usize = 500;

static LOGGER: OnceLock<Logger> = OnceLock::new();

struct Logger {
    host: String,
    sink: Box<dyn Fn(String) -> bool + Send + Sync>,
    /// How many lines the sink has had no room for since it last took one.
    dropped: AtomicU64,
}

/// Turns the log on. `sink` takes a line without its newline, and returns false if it has no room.
pub fn start(sink: impl Fn(String) -> bool + Send + Sync + 'static) {
    let host = nix::unistd::gethostname().unwrap_or_default().display().to_string();
    let logger = LOGGER.get_or_init(|| Logger { host, sink: Box::new(sink), dropped: 0.into() });
    if log::set_logger(logger).is_ok() {
        log::set_max_level(LevelFilter::Debug);
    }
}

pub fn is_on() -> bool {
    LOGGER.get().is_some()
}

/// Passes on a line from a daemon below this process.
pub(crate) fn pass_on(line: String) {
    if let Some(logger) = LOGGER.get() {
        logger.send(line);
    }
}

impl Logger {
    fn line(&self, text: impl fmt::Display) -> String {
        let text = text.to_string().replace(char::is_control, " ");
        format!("prun: debug: {:.6} {}: {text:.MAX_TEXT$}", jiff::Timestamp::now(), self.host)
    }

    fn send(&self, line: String) {
        let dropped = self.dropped.swap(0, Relaxed);
        let report = || self.line(format_args!("{dropped} lines of this log were dropped"));
        if dropped > 0 && !(self.sink)(report()) {
            self.dropped.fetch_add(dropped + 1, Relaxed);
        } else if !(self.sink)(line) {
            self.dropped.fetch_add(1, Relaxed);
        }
    }
}

impl Log for Logger {
    /// Only prun's own crates. The ssh library would log the bytes that it carries.
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.target().starts_with("prun_")
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            self.send(self.line(record.args()));
        }
    }

    fn flush(&self) {}
}
