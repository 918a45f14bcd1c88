//! The kinds of work that prun is given. Each runs four processes on the hosts n1 and n2.

use std::fs;
use std::time::Duration;

use fastrand::Rng;

pub const LINK_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Plain,
    Farm,
    Restarts,
}

#[derive(Clone, Copy, Debug)]
pub struct Work {
    kind: Kind,
    /// Each daemon relays for the next one.
    is_tree: bool,
}

impl Work {
    pub const PLAIN: Self = Self { kind: Kind::Plain, is_tree: false };

    pub fn random(rng: &mut Rng) -> Self {
        let kind = rng.choice([Kind::Plain, Kind::Farm, Kind::Restarts]).unwrap();
        Self { kind, is_tree: rng.bool() }
    }

    pub fn options(self) -> String {
        let work = match self.kind {
            Kind::Plain => "-H n1:2,n2:2 -n 4",
            Kind::Farm => "-H n1:2,n2:2 --array 1-4 --retries 1 --tag-output",
            Kind::Restarts => "-H n1:2,n2:2,n3:2 -n 4 --max-restarts 1 --spare-nodes 1",
        };
        let tree = if self.is_tree { "--mca plm_base_fanout 1" } else { "" };
        format!("--mca plm_base_link_timeout {} {tree} {work}", LINK_TIMEOUT.as_secs())
    }

    /// The process id of the daemon, given that of a rank's parent.
    pub fn daemon_above(self, parent: &str) -> String {
        let parent_of = |pid: &str| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
            stat.split(' ').nth(3).unwrap().to_owned()
        };
        // Otherwise the parent is a step process, which has a guard.
        if self.kind == Kind::Plain { parent.into() } else { parent_of(&parent_of(parent)) }
    }

    /// Whether it still succeeds after the loss of one rank or node.
    pub fn outlives_failures(self) -> bool {
        self.kind != Kind::Plain
    }

    /// Whether a daemon that is cut off waits one more link time-out for a new parent.
    pub fn has_orphans(self) -> bool {
        self.is_tree && self.outlives_failures()
    }
}
