//! The streams of a remote process, and the end of its error output.

use std::time::Duration;

use pfexec::{Exit, Helper};
use tokio::io::{AsyncBufRead, AsyncReadExt, AsyncWrite, BufReader};
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::link_error::last_lines;

/// The standard streams of a process on another host.
pub struct Channel {
    pub reader: Box<dyn AsyncBufRead + Send + Unpin>,
    pub writer: Box<dyn AsyncWrite + Send + Unpin>,
    /// `None` for a daemon that connected over TCP. Its standard error goes to the scheduler.
    pub stderr_tail: Option<StderrTail>,
}

impl From<Helper> for Channel {
    /// For a local program, such as ssh, that leads to the process.
    fn from(Helper { mut child, stdin, stdout, mut stderr }: Helper) -> Self {
        let stderr_tail = StderrTail(tokio::task::spawn_local(async move {
            let (mut tail, mut piece) = (Vec::new(), [0; 512]);
            while let Ok(length @ 1..) = stderr.read(&mut piece).await {
                StderrTail::append(&mut tail, &piece[..length]);
            }
            (tail, Some(child.exit().await.0))
        }));
        Self {
            reader: Box::new(BufReader::new(stdout)),
            writer: Box::new(stdin),
            stderr_tail: Some(stderr_tail),
        }
    }
}

/// The last bytes on the standard error of a remote process, or of the local program (such as ssh)
/// that runs it. For a local program, this also gives the exit status.
pub struct StderrTail(pub(super) JoinHandle<(Vec<u8>, Option<Exit>)>);

impl StderrTail {
    const KEPT_BYTES: usize = 2048;
    /// How long to wait for standard error to close. Another process may keep it open.
    const TIMEOUT: Duration = Duration::from_secs(1);
    /// After a failed login the exit status decides what is tried next, so it is worth a longer wait.
    pub(super) const LOGIN_TIMEOUT: Duration = Duration::from_secs(5);

    pub(super) fn append(tail: &mut Vec<u8>, more: &[u8]) {
        tail.extend_from_slice(more);
        tail.drain(..tail.len().saturating_sub(Self::KEPT_BYTES));
    }

    pub(super) async fn wait(stderr: Option<Self>, limit: Duration) -> (Vec<u8>, Option<Exit>) {
        let Some(Self(task)) = stderr else { return Default::default() };
        timeout(limit, task).await.ok().and_then(Result::ok).unwrap_or_default()
    }

    pub async fn read(stderr: Option<Self>) -> String {
        Self::read_with_exit(stderr).await.0
    }

    pub async fn read_with_exit(stderr: Option<Self>) -> (String, Option<Exit>) {
        let (tail, exit) = Self::wait(stderr, Self::TIMEOUT).await;
        (Self::last_lines_of(&tail), exit)
    }

    pub(super) fn last_lines_of(tail: &[u8]) -> String {
        last_lines(&String::from_utf8_lossy(tail))
    }
}
