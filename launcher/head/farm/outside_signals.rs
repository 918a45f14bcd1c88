//! Signals that reach a task or a daemon, and did not come from the farm.
//!
//! A scheduler that ends the allocation signals the tasks, the daemons and prun in no fixed order.
//! So the farm waits a moment for its own signal, before it blames a task or a node.

use std::collections::VecDeque;
use std::time::Duration;

use pfexec::Signal;
use protocol::Warning;

use super::node::{NodeState, Part};
use super::tries::Try;
use super::{Effect, Farm, Receipt, State, Time};
use crate::head::failure::{Cause, Failure};
use crate::head::interface::Printout;
use crate::head::task::TryOutcome;

const SIGNAL_WAIT: Duration = Duration::from_secs(2);

#[derive(Debug, Default)]
pub struct OutsideSignals {
    /// The signal with which prun itself was asked to end.
    pub to_prun: Option<Signal>,
    /// The end of the wait, with the first signal and the hosts whose daemons got one.
    to_daemons: Option<(Duration, Signal, Vec<String>)>,
    /// The tries that ended by SIGTERM, and when. Their slots are free, but they have no record yet.
    to_tries: VecDeque<(Try, Time)>,
}

impl OutsideSignals {
    pub fn poll_timeout(&self) -> Option<Duration> {
        let of_daemons = self.to_daemons.as_ref().map(|&(due, ..)| due);
        // The tries also wait for the signal that may follow a daemon's.
        of_daemons.or(self.to_tries.front().map(|(_, ended)| ended.elapsed + SIGNAL_WAIT))
    }

    pub fn have_reached_a_daemon(&self) -> bool {
        self.to_daemons.is_some()
    }

    pub fn hold_a_try(&self) -> bool {
        !self.to_tries.is_empty()
    }
}

impl Farm {
    /// The daemon on `host` has been sent `signal`. Nothing starts until the [`SIGNAL_WAIT`] is over.
    pub fn wait_after_signal(&mut self, host: &str, signal: Signal) {
        let due = self.time.elapsed + SIGNAL_WAIT;
        self.signals.to_daemons.get_or_insert((due, signal, Vec::new())).2.push(host.into());
    }

    /// A shell or an inner prun reports SIGTERM as an exit status, so the status decides.
    pub(super) fn conclude_or_hold(&mut self, ended: Try) {
        match &ended.verdict {
            Some((TryOutcome::Failed, failure))
                if failure.cause.status() == Signal::TERM.status() =>
            {
                self.signals.to_tries.push_back((ended, self.time))
            }
            _ => self.conclude(ended, self.time),
        }
    }

    pub(super) fn check_outside_signals(&mut self) {
        let now = self.time.elapsed;
        if let Some((_, signal, hosts)) = self.signals.to_daemons.take_if(|(due, ..)| *due <= now)
            && self.state == State::Serving
        {
            let warning = Warning::FarmNodeLost(format!("it was sent {signal}"));
            let printout = Printout::Warning(warning, hosts);
            self.effects.push_back(Effect::Print(printout, Receipt::Nobody));
        }
        while (self.signals.to_prun.is_some()
            || self.signals.poll_timeout().is_some_and(|due| due <= now))
            && let Some((mut held, ended)) = self.signals.to_tries.pop_front()
        {
            let is_lost = |part: &Part| self.slots.nodes()[part.node].state == NodeState::Lost;
            if let Some(signal) = self.signals.to_prun {
                let failure = Failure::of(Cause::Interrupted(signal));
                held.verdict = Some((TryOutcome::Interrupted, failure.into()));
            } else if held.share.iter().any(is_lost) {
                held.verdict = held.verdict.map(|(_, failure)| (TryOutcome::Lost, failure));
            }
            self.conclude(held, ended);
        }
    }
}
