//! `--signal`: a warning to the ranks that their allocation is about to end.

use std::io;
use std::time::Duration;

use pfexec::Children;
use tokio::time::{Instant, sleep_until};

use crate::spec::Alarm;

/// A time limit can be changed while the job runs.
const RECHECK: Duration = Duration::from_secs(30);
/// A scheduler that is slow to answer must not make the signal late.
const PATIENCE: Duration = Duration::from_secs(2);

/// When the signal is due, as things stand.
pub async fn due(alarm: &Alarm, children: &Children) -> io::Result<Instant> {
    let remaining = alarm.clock.remaining(children).await?;
    Ok(Instant::now() + remaining.saturating_sub(alarm.lead))
}

/// Ends when the signal is to be sent.
pub async fn wait(alarm: &Alarm, mut time: Instant, children: &Children) {
    while Instant::now() < time {
        sleep_until(time.min(Instant::now() + RECHECK)).await;
        if let Ok(Ok(changed)) = tokio::time::timeout(PATIENCE, due(alarm, children)).await {
            time = changed;
        }
    }
}
