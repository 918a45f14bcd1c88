//! The text that shows how far a farm is.
//!
//! indicatif's own bar needs libm, and loading that library would slow every launch.

use super::{clock_time, counted};
use crate::head::Progress;

const MAX_BAR_WIDTH: usize = 30;
/// A narrower bar is left out.
const MIN_BAR_WIDTH: usize = 5;

/// The tasks that need not run any more, skipped ones included.
pub(super) fn done(progress: &Progress) -> u64 {
    progress.skipped + progress.succeeded + progress.failed
}

/// As in "120/500 tasks, 3 failed, 64 running, 9.8/s, 0:00:38 left".
pub fn counts(progress: &Progress) -> String {
    let (done, ended) = (done(progress), progress.succeeded + progress.failed);
    let mut parts = vec![match progress.total {
        Some(total) => format!("{done}/{total} tasks"),
        None => format!("{done}/? tasks"),
    }];
    parts.extend((progress.failed > 0).then(|| format!("{} failed", progress.failed)));
    parts.push(format!("{} running", progress.running));
    if ended > 0 && !progress.elapsed.is_zero() {
        let per_second = ended as f64 / progress.elapsed.as_secs_f64();
        parts.push(match per_second {
            1.0.. => format!("{per_second:.1}/s"),
            _ if per_second * 60.0 >= 1.0 => format!("{:.1}/min", per_second * 60.0),
            _ => format!("{:.1}/h", per_second * 3600.0),
        });
        let seconds_left = |total: u64| (total.saturating_sub(done) as f64 / per_second) as u64;
        parts.extend(progress.total.map(|total| clock_time(seconds_left(total)) + " left"));
    }
    parts.join(", ")
}

/// As in "the 64 slots were 96% busy".
pub fn slot_use(progress: &Progress) -> String {
    let were = if progress.slots == 1 { "was" } else { "were" };
    format!("the {} {were} {:.0}% busy", counted(progress.slots, "slot"), progress.busy * 100.0)
}

/// The bar and the counts, in at most `width` columns.
pub fn bar(progress: &Progress, width: usize) -> String {
    let counts = counts(progress);
    let bar_width = width.saturating_sub("prun: [] ".len() + counts.len()).min(MAX_BAR_WIDTH);
    let mut line = match progress.total {
        Some(total @ 1..) if bar_width >= MIN_BAR_WIDTH => {
            let fraction = done(progress) as f64 / total as f64;
            let bar = "=".repeat((fraction * bar_width as f64) as usize) + ">";
            format!("prun: [{bar:bar_width$.bar_width$}] {counts}")
        }
        _ => format!("prun: {counts}"),
    };
    line.truncate(width);
    line
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn half_done() -> Progress {
        let (total, elapsed) = (Some(200), Duration::from_secs(40));
        Progress {
            total,
            skipped: 20,
            succeeded: 77,
            failed: 3,
            running: 8,
            elapsed,
            slots: 8,
            busy: 1.0,
        }
    }

    #[test]
    fn skipped_tasks_are_done_but_do_not_raise_the_rate() {
        let expected =
            "prun: [======>     ] 100/200 tasks, 3 failed, 8 running, 2.0/s, 0:00:50 left";
        assert_eq!(bar(&half_done(), expected.len()), expected);
    }

    #[test]
    fn without_a_total_there_is_no_bar_and_no_time_left() {
        let progress = Progress { total: None, elapsed: Duration::from_secs(400), ..half_done() };
        assert_eq!(bar(&progress, 80), "prun: 100/? tasks, 3 failed, 8 running, 12.0/min");
        assert_eq!(bar(&Progress::default(), 80), "prun: 0/? tasks, 0 running");
    }

    #[test]
    fn the_bar_fits_every_width() {
        for progress in [half_done(), Progress { total: Some(100), ..half_done() }] {
            assert!((0..120).all(|width| bar(&progress, width).len() <= width));
        }
    }
}
