//! Hosts whose login has failed and is tried again. The user is told what prun waits for.

use std::time::{Duration, Instant};

use prm::plm::{Kind, LinkError};
use protocol::{DaemonId, Warning};

use super::{Action, Head, Printout, Reason};
use crate::message::folded;

/// A warning waits this long, so that one names all hosts that fail alike.
const WARNING_DELAY: Duration = Duration::from_millis(300);
/// A busy sshd drops connections for a moment. That needs no warning unless it lasts this long.
const BUSY_WARNING_DELAY: Duration = Duration::from_secs(5);
/// In a terminal, a name that has not resolved after this long is taken for a typing error.
const INTERACTIVE_NAME_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub(super) struct Retries {
    pub warning_due: Option<Instant>,
    /// The kinds of failure that the user has been warned of.
    warned: Vec<Kind>,
}

impl Head {
    pub(super) fn handle_refusal(&mut self, daemon: DaemonId, error: LinkError, now: Instant) {
        let waited = now.duration_since(self.policy.began);
        if self.has_short_limit(error.kind) && waited >= INTERACTIVE_NAME_TIMEOUT {
            self.actions.push_back(Action::Disconnect(daemon));
            return self.handle_closed(daemon, &error, now);
        }
        if !self.retries.warned.contains(&error.kind) && is_worth_a_warning(error.kind, waited) {
            self.retries.warning_due.get_or_insert(now + WARNING_DELAY);
        }
        self.roster.refused(daemon, error);
    }

    /// Prints one warning for each new kind of failure, once that is due.
    pub(super) fn warn_of_retries(&mut self, now: Instant) {
        if self.retries.warning_due.take_if(|due| *due <= now).is_none() {
            return;
        }
        let waited = now.duration_since(self.policy.began);
        let refusal = |daemon| Some((self.roster.name(daemon), self.roster.refusal(daemon)?));
        let refusals = Vec::from_iter(self.roster.starting().filter_map(refusal));
        for &(name, error) in &refusals {
            if self.retries.warned.contains(&error.kind) || !is_worth_a_warning(error.kind, waited)
            {
                continue;
            }
            self.retries.warned.push(error.kind);
            let alike = refusals.iter().filter(|(_, other)| other.kind == error.kind);
            let hosts = Vec::from_iter(alike.map(|&(name, _)| name.to_owned()));
            let reason = Reason::new(error, name).about(&folded(&hosts));
            let warning = Warning::Retrying { limit: self.retry_limit(error.kind), reason };
            self.printer.notify(Printout::Warning(warning, hosts), &mut self.actions);
        }
    }

    fn has_short_limit(&self, kind: Kind) -> bool {
        kind == Kind::UnknownName && self.policy.is_interactive
    }

    fn retry_limit(&self, kind: Kind) -> Duration {
        match self.has_short_limit(kind) {
            true => INTERACTIVE_NAME_TIMEOUT,
            false => self.policy.launch_timeout,
        }
    }
}

fn is_worth_a_warning(kind: Kind, waited: Duration) -> bool {
    !matches!(kind, Kind::Dropped | Kind::Closed) || waited >= BUSY_WARNING_DELAY
}
