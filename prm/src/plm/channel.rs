//! The streams of a remote process, and the end of its error output.

use std::time::Duration;

use pfexec::Exit;
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link_error::last_lines;

/// The standard streams of a process on another host.
pub struct Channel {
    pub reader: Box<dyn AsyncBufRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// A daemon that called back has none: its standard error is the scheduler's.
    pub last_words: Option<LastWords>,
}

/// The end of what a remote process, or the program that carries it, wrote to standard error. For
/// a program, also how it ended.
pub struct LastWords(pub(super) JoinHandle<(Vec<u8>, Option<Exit>)>);

impl LastWords {
    const KEPT_BYTES: usize = 2048;
    /// Standard error may be held open by a process that lives on.
    const TIMEOUT: Duration = Duration::from_secs(1);
    /// After a failed login the exit status decides what is tried next, so it is worth a longer wait.
    pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

    pub(super) fn keep(tail: &mut Vec<u8>, more: &[u8]) {
        tail.extend_from_slice(more);
        tail.drain(..tail.len().saturating_sub(Self::KEPT_BYTES));
    }

    pub(super) async fn wait(words: Option<Self>, limit: Duration) -> (Vec<u8>, Option<Exit>) {
        let Some(Self(task)) = words else { return Default::default() };
        timeout(limit, task).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub async fn read(words: Option<Self>) -> String {
        Self::of(&Self::wait(words, Self::TIMEOUT).await.0)
    }

    pub(super) fn of(tail: &[u8]) -> String {
        last_lines(&String::from_utf8_lossy(tail))
    }
}
