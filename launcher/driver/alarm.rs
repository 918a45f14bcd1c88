//! `--signal`: a warning to the ranks that their allocation is about to end.

use std::io;
use std::time::Duration;

use pfexec::Children;
use tokio::task::spawn_local;
use tokio::time::{Instant, sleep_until, timeout};

use super::client::Sender;
use crate::head::ClientEvent;
use crate::setup::Alarm;

/// How often the scheduler is asked again, since a time limit can be changed while the job runs.
const QUERY_INTERVAL: Duration = Duration::from_secs(30);
/// A scheduler that is slow to answer must not make the signal late.
const QUERY_TIMEOUT: Duration = Duration::from_secs(2);

/// Asks the scheduler when the allocation ends, and then waits in the background to send the signal.
pub async fn start(alarm: Option<Alarm>, children: &Children, send: &Sender) -> io::Result<()> {
    let Some(alarm) = alarm else { return Ok(()) };
    let first = due(&alarm, children).await;
    let mut time = first.map_err(|error| io::Error::other(format!("--signal: {error}")))?;
    let (children, send) = (children.clone(), send.clone());
    spawn_local(async move {
        while Instant::now() < time {
            sleep_until(time.min(Instant::now() + QUERY_INTERVAL)).await;
            if let Ok(Ok(changed)) = timeout(QUERY_TIMEOUT, due(&alarm, &children)).await {
                time = changed;
            }
        }
        send(ClientEvent::Alarm(alarm.signal));
    });
    Ok(())
}

async fn due(alarm: &Alarm, children: &Children) -> io::Result<Instant> {
    let remaining = alarm.clock.remaining(children).await?;
    Ok(Instant::now() + remaining.saturating_sub(alarm.lead))
}
