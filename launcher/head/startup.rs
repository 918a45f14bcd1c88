//! The wait for the daemons: its deadline, and the warnings about logins that are tried again.
//!
//! All times are values of the launching run's [`super::clock::Clock`].

use std::collections::BTreeMap;
use std::time::Duration;

use prm::hosts::fold;
use prm::plm::{Kind, LinkError};
use protocol::{DaemonId, Warning};

use super::cluster::{Cluster, Link};
use super::failure::{Cause, Reason};

/// A warning waits this long, so that it can name all hosts that fail in the same way.
const WARNING_DELAY: Duration = Duration::from_millis(300);
/// A busy sshd drops connections for a moment. That needs no warning unless it lasts this long.
const BUSY_WARNING_DELAY: Duration = Duration::from_secs(5);
/// In a terminal, a name that has not resolved after this long is taken for a typing error.
const INTERACTIVE_NAME_TIMEOUT: Duration = Duration::from_secs(3);
/// After one host has failed, the others get this long to fail too and share its message.
const FAILURE_DELAY: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Startup {
    deadline: Option<Duration>,
    /// Why the last login to each host failed.
    refusals: BTreeMap<DaemonId, LinkError>,
    warning_due: Option<Duration>,
    /// The kinds of failure that the user has been warned of.
    warned: Vec<Kind>,
}

impl Startup {
    pub fn begin(&mut self, cluster: &Cluster, elapsed: Duration) {
        self.deadline = Some(elapsed + cluster.config.launch_timeout);
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        self.deadline.into_iter().chain(self.warning_due).min()
    }

    pub fn is_overdue(&self, elapsed: Duration) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= elapsed)
    }

    pub fn host_failed(&mut self, elapsed: Duration) {
        self.deadline = self.deadline.min(Some(elapsed + FAILURE_DELAY));
    }

    /// Notes a failed login, and tells whether to go on trying.
    pub fn login_failed(
        &mut self,
        daemon: DaemonId,
        error: &LinkError,
        cluster: &Cluster,
        elapsed: Duration,
    ) -> bool {
        if has_short_limit(error.kind, cluster) && elapsed >= INTERACTIVE_NAME_TIMEOUT {
            return false;
        }
        if self.needs_warning(error.kind, elapsed) {
            self.warning_due.get_or_insert(elapsed + WARNING_DELAY);
        }
        self.refusals.insert(daemon, error.clone());
        true
    }

    /// The cause for a host that has not answered by the deadline.
    pub fn silence(&self, daemon: DaemonId, cluster: &Cluster) -> Cause {
        let refusal = self.refusals.get(&daemon).map(|it| Reason::new(it, cluster.name(daemon)));
        Cause::Silent { waited: cluster.config.launch_timeout, refusal }
    }

    /// One warning for each new kind of failure, with the hosts that have it.
    pub fn take_warnings(
        &mut self,
        cluster: &Cluster,
        elapsed: Duration,
    ) -> Vec<(Warning, Vec<String>)> {
        let mut warnings = Vec::new();
        if self.warning_due.take_if(|due| *due <= elapsed).is_none() {
            return warnings;
        }
        self.refusals.retain(|&daemon, _| cluster.link(daemon) == Link::Joining);
        for (&daemon, error) in &self.refusals {
            if !self.needs_warning(error.kind, elapsed) {
                continue;
            }
            self.warned.push(error.kind);
            let alike = self.refusals.iter().filter(|(_, other)| other.kind == error.kind);
            let hosts = Vec::from_iter(alike.map(|(&daemon, _)| cluster.name(daemon).to_owned()));
            let reason = Reason::new(error, cluster.name(daemon))
                .about(&fold(hosts.iter().map(String::as_str)));
            let limit = match has_short_limit(error.kind, cluster) {
                true => INTERACTIVE_NAME_TIMEOUT,
                false => cluster.config.launch_timeout,
            };
            warnings.push((Warning::Retrying { limit, reason }, hosts));
        }
        warnings
    }

    fn needs_warning(&self, kind: Kind, elapsed: Duration) -> bool {
        let may_be_busy = matches!(kind, Kind::Dropped | Kind::Closed);
        !self.warned.contains(&kind) && (!may_be_busy || elapsed >= BUSY_WARNING_DELAY)
    }
}

fn has_short_limit(kind: Kind, cluster: &Cluster) -> bool {
    kind == Kind::UnknownName && cluster.config.is_interactive
}
