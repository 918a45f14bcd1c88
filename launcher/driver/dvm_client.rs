//! The connection from a `prun --dvm` to the DVM, whose head runs its job. A prun inside a task
//! talks to its farm in the same way.

use std::cell::Cell;
use std::io;
use std::ops::ControlFlow::Break;
use std::os::fd::BorrowedFd;
use std::os::unix::net;
use std::time::{Duration, Instant};

use protocol::link;
use tokio::io::BufReader;
use tokio::net::UnixStream;
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::client::Client;
use super::descriptor;
use crate::dvm::{Frame, Request, Submission};
use crate::head::{Cause, ClientEvent};
use crate::status;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// After a signal or the time-out, a DVM that is silent for this long is given up.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(2);

/// The job could not be finished, because the DVM is gone or does not answer.
pub struct Lost {
    pub cause: Cause,
    pub status: u8,
}

/// Submits the run, and carries out its actions until it has an exit status.
/// A DVM that is silent for `link_timeout` counts as lost, unless that is zero.
pub async fn run(
    stream: net::UnixStream,
    (submission, stdin): (Submission, Option<BorrowedFd<'_>>),
    (mut client, mut events): (Client, UnboundedReceiver<ClientEvent>),
    link_timeout: Duration,
) -> Result<u8, Lost> {
    let timeout = submission.request.policy.timeout.map(|it| it.saturating_sub(submission.age));
    let deadline = timeout.and_then(|left| Instant::now().checked_add(left));
    let (frames, outgoing) = mpsc::unbounded_channel();
    // The silence is counted in heartbeats, so none passes while this process is stopped.
    let (silence, interrupt) = (Cell::new(Duration::ZERO), Cell::new(None));
    let cancel_status = || {
        let has_timed_out = deadline.is_some_and(|deadline| deadline <= Instant::now());
        interrupt.get().or(has_timed_out.then_some(status::TIMED_OUT))
    };

    let talk = async {
        stream.set_nonblocking(true)?;
        let mut stream = UnixStream::from_std(stream)?;
        link::send_one(&mut stream, &Request::Submit(submission.into())).await?;
        if let Some(stdin) = stdin {
            descriptor::send(&stream, stdin).await?;
        }
        let (reader, writer) = stream.into_split();
        // The DVM's last actions count even if it has stopped reading, so only receiving ends the talk.
        tokio::task::spawn_local(link::send(writer, outgoing));
        let mut reader = BufReader::new(reader);
        while let Some(frame) = link::receive_one(&mut reader).await? {
            silence.set(Duration::ZERO);
            if let Frame::Message(action) = frame
                && let Break(status) = client.act(action)
            {
                return Ok(status);
            }
        }
        Err(io::Error::other("it has ended"))
    };
    let watch = async {
        let mut heartbeat = Box::pin(tokio::time::sleep(HEARTBEAT_INTERVAL));
        loop {
            tokio::select! {
                Some(event) = events.recv() => {
                    if let ClientEvent::Signal(signal) = event && signal.asks_to_end() {
                        interrupt.set(Some(signal.status()));
                    }
                    _ = frames.send(Frame::Message(event));
                }
                () = &mut heartbeat => {
                    let limit = if cancel_status().is_some() { CANCEL_TIMEOUT } else { link_timeout };
                    if !limit.is_zero() && silence.get() >= limit {
                        return io::Error::other(format!("it has not answered for {} s", limit.as_secs_f64()));
                    }
                    silence.update(|silence| silence + HEARTBEAT_INTERVAL);
                    _ = frames.send(Frame::Heartbeat);
                    heartbeat.set(tokio::time::sleep(HEARTBEAT_INTERVAL));
                }
            }
        }
    };
    let result = tokio::select! {
        result = talk => result,
        error = watch => Err(error),
    };
    result.map_err(|error| Lost {
        cause: Cause::DvmLost(error.to_string()),
        status: cancel_status().unwrap_or(status::SYSTEM),
    })
}
