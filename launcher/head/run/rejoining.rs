//! Restarts on nodes that join. Nobody can start a daemon for a lost node, so the next try waits until
//! the node comes back by itself. Each try uses the nodes that are there when it begins.

use std::time::{Duration, Instant};

use pfexec::Signal;
use protocol::{DaemonId, Warning};

use super::{Run, State};
use crate::head::cluster::Cluster;
use crate::head::failure::Cause;
use crate::head::interface::Printout;

/// A node that the last try did not use may have come since. It gets this long to check in.
const LATE_NODE_TIMEOUT: Duration = Duration::from_secs(2);

impl Run {
    /// Whether the run is between two tries, so that a node can be added.
    pub fn is_pausing(&self) -> bool {
        self.state == State::Pausing
    }

    pub fn may_restart(&self) -> bool {
        self.restarts.policy.max > 0
    }

    /// A daemon was asked to end, as when its pod is deleted. That ends only the present try.
    pub fn node_leaves(
        &mut self,
        daemon: DaemonId,
        signal: Signal,
        cluster: &Cluster,
        now: Instant,
    ) {
        let (supervisor, mut cx) = self.supervise(now);
        supervisor.daemon_signalled((daemon, cluster.name(daemon)), signal, &mut cx);
    }

    pub fn node_returned(&mut self) {
        if self.is_pausing() {
            self.deadline = Some(self.restarts.try_began);
        }
    }

    /// The pause before a try is over. The try begins, unless it must wait for nodes.
    pub(super) fn end_pause(&mut self, cluster: &Cluster, now: Instant) {
        let Some(min_nodes) = cluster.config.min_joined else { return self.begin(cluster, now) };
        let (missing, present) = (self.missing_nodes(cluster), cluster.count_present());
        let (elapsed, waited) = (self.clock().elapsed(now), self.policy.launch_timeout);
        let due = self.restarts.try_began
            + match missing[..] {
                [] if present == cluster.config.hosts.len() => Duration::ZERO,
                [] => LATE_NODE_TIMEOUT,
                _ => waited,
            };
        if elapsed < due {
            self.deadline = Some(due);
        } else if present < min_nodes as usize {
            missing.iter().for_each(|it| self.record(Cause::Silent { waited, refusal: None }, it));
            self.end(now);
        } else {
            self.restarts.try_began = elapsed;
            self.use_present_nodes(missing, cluster);
            self.begin(cluster, now);
        }
    }

    /// The names of the nodes that the job has used, or was to use, and that are not there.
    pub fn missing_nodes(&self, cluster: &Cluster) -> Vec<String> {
        let missing = self.hosts.daemons_in_use(cluster).filter(|&it| !cluster.is_present(it));
        missing.map(|it| cluster.name(it).to_owned()).collect()
    }

    /// Places the next try on all nodes that are there, and warns of the `missing` ones.
    pub fn use_present_nodes(&mut self, missing: Vec<String>, cluster: &Cluster) {
        self.request = self.hosts.use_present(&self.request, cluster);
        if !missing.is_empty() {
            self.out.print(Printout::Warning(Warning::NodesMissing, missing));
        }
    }
}
