//! What the head makes of signals to the launcher.

use std::time::{Duration, Instant};

use pfexec::Signal;

use super::{Cause, Head, LOCAL, Phase};

/// `timeout` and `pkill` deliver one Ctrl-C twice. People are slower than this.
const ECHO: Duration = Duration::from_millis(50);
/// How far apart the nodes may tell of one signal from the scheduler.
const SPREAD: Duration = Duration::from_secs(1);

impl Head {
    pub(super) fn handle_signal(&mut self, signal: Signal, now: Instant) {
        let has_ranks = (Phase::Running..Phase::Closing).contains(&self.phase);
        if signal == Signal::CONT || signal.asks_to_end() {
            self.resume(now);
        }
        if signal == Signal::TSTP {
            self.stopped.get_or_insert(now);
        }
        if !signal.asks_to_end() && signal != Signal::KILL {
            if has_ranks && signal != Signal::CONT {
                self.warning = Some((signal, now));
                self.signal_ranks(signal);
            }
            return;
        }
        self.act_on_aborts(now);
        self.outcome.record(Cause::Interrupted(signal), None, None);
        match self.interrupt.replace((signal, now)) {
            Some((Signal::INT, before)) if signal == Signal::INT && now - before > ECHO => {
                self.hurried = true;
                self.kill(now);
            }
            _ if signal == Signal::KILL => {
                self.end(signal, now);
                self.kill(now);
            }
            Some((before, _)) if before == signal => {}
            _ if self.phase == Phase::Ending => self.signal_ranks(signal),
            _ => self.end(signal, now),
        }
    }

    /// `sbatch --signal` and `scancel --signal` reach a job's steps, and not the batch script, below
    /// which the launcher's own ranks run. Without this, only a part of the job would checkpoint.
    pub(super) fn share_warning(&mut self, signal: Signal, now: Instant) {
        if self.warning.is_none_or(|(last, when)| last != signal || now - when > SPREAD) {
            self.warning = Some((signal, now));
            self.signal_on(LOCAL, signal);
        }
    }

    /// The time for which the job was stopped does not count.
    pub(super) fn resume(&mut self, now: Instant) {
        if let Some(since) = self.stopped.take() {
            let times = [&mut self.deadline, &mut self.time_limit].into_iter().flatten();
            times.for_each(|time| *time += now - since);
            self.signal_ranks(Signal::CONT);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::Run;

    #[test]
    fn a_warning_that_many_nodes_tell_of_is_passed_on_once() {
        let run = Run::new("prun".as_ref(), vec!["true".into()], Default::default()).unwrap();
        let mut head = Head::new("run".into(), run.hosts, run.job, run.policy);
        let start = Instant::now();
        let passed =
            [("USR1", 0), ("USR1", 900), ("USR1", 5000), ("USR2", 5001)].map(|(name, ms)| {
                head.share_warning(Signal::named(name).unwrap(), start + Duration::from_millis(ms));
                matches!(head.poll_action(), Some(crate::head::Action::Send(LOCAL, _)))
            });
        assert_eq!(passed, [true, false, true, true]);
    }
}
