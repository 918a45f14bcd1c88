//! Telling the run that its allocation is about to end: for `--signal`, and for a task farm.

use std::io;
use std::time::Duration;

use pfexec::Children;
use prm::Clock;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Sender;
use crate::head::ClientEvent;
use crate::setup::Alarm;

/// How often the scheduler is asked again, since a time limit can be changed while the job runs.
const QUERY_INTERVAL: Duration = Duration::from_secs(30);
/// A scheduler that is slow to answer must not make the event late.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks the scheduler when the allocation ends, and then waits in the background to send the signal.
pub async fn start(alarm: Option<Alarm>, children: &Children, send: &Sender) -> io::Result<()> {
    let Some(Alarm { signal, lead, clock }) = alarm else { return Ok(()) };
    let first = due(clock, lead, children).await;
    let time = first.map_err(|error| io::Error::other(format!("--signal: {error}")))?;
    send_when_due(ClientEvent::Alarm(signal), Some(time), (clock, lead), children, send);
    Ok(())
}

/// Like [`start`], to stop a farm. A farm also runs if the scheduler does not tell the time.
pub async fn start_for_farm(clock: Clock, lead: Duration, children: &Children, send: &Sender) {
    let time = timeout(QUERY_TIMEOUT, due(clock, lead, children)).await.ok().and_then(Result::ok);
    send_when_due(ClientEvent::AllocationEnds, time, (clock, lead), children, send);
}

fn send_when_due(
    event: ClientEvent,
    mut time: Option<Instant>,
    (clock, lead): (Clock, Duration),
    children: &Children,
    send: &Sender,
) {
    let (children, send) = (children.clone(), send.clone());
    spawn_local(async move {
        while time.is_none_or(|time| Instant::now() < time) {
            let next_query = Instant::now() + QUERY_INTERVAL;
            sleep_until(time.map_or(next_query, |time| time.min(next_query))).await;
            if let Ok(Ok(changed)) = timeout(QUERY_TIMEOUT, due(clock, lead, &children)).await {
                time = Some(changed);
            }
        }
        send(event);
    });
}

async fn due(clock: Clock, lead: Duration, children: &Children) -> io::Result<Instant> {
    Ok(Instant::now() + clock.remaining(children).await?.saturating_sub(lead))
}
