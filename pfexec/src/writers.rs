//! Keeping a session's removal apart from threads that are making files for it.
//!
//! Such a thread could otherwise make its file just after the removal has looked for it.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::thread;
use std::time::{Duration, Instant};

use crate::tree::POLL_INTERVAL;

/// The longest wait for a writer, whose file system may have stalled.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub(crate) struct Writers {
    /// Each writer holds a shared lock.
    active: RwLock<()>,
    is_closed: AtomicBool,
}

impl Writers {
    /// The caller counts as a writer until it drops the result. It must then check [`Self::is_closed`].
    pub(crate) fn join(&self) -> RwLockReadGuard<'_, ()> {
        self.active.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.is_closed.load(SeqCst)
    }

    /// Waits for the present writers to finish.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, SeqCst);
        let start = Instant::now();
        while self.active.try_write().is_err() && start.elapsed() < TIMEOUT {
            thread::sleep(POLL_INTERVAL);
        }
    }
}
