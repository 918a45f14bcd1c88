//! The way of starting daemons that was selected for this run, with its settings.

use std::rc::Rc;
use std::time::Duration;

use mca::{Param, Settings, Source};

use super::container::Container;
use super::shell::Shells;
use super::starter::Starter;

pub(crate) static OWN_DAEMON: Param<bool> = Param::new(
    "plm_base_own_daemon",
    "false",
    "Whether the scheduler starts a daemon on the launcher's own node too",
)
.also(&["ras_base_launch_orted_on_hn"]);

/// How long a daemon waits for a new parent, if links have no time-out.
const ORPHAN_TIMEOUT: Duration = Duration::from_secs(30);

/// How this run starts its daemons.
pub struct Launcher {
    pub way: Way,
    pub(crate) fanout: usize,
    /// Up to this many hosts, there are no relays.
    pub(crate) direct_hosts: usize,
    /// The job is to go on after the loss of a node.
    pub(crate) outlives_nodes: bool,
    pub take_over: Duration,
    pub link_timeout: Duration,
    /// The launcher's own node is treated like any other.
    pub own_daemon: bool,
    /// Every daemon runs inside it, so the launcher's own node needs a daemon too.
    pub container: Option<Container>,
}

pub enum Way {
    Shells(Rc<Shells>),
    Starter(Rc<dyn Starter>),
}

/// The shape of the tree of daemons.
#[derive(Clone, Copy, Debug)]
pub struct Tree {
    /// It is `usize::MAX` if there are no relays.
    pub fanout: usize,
    /// How long a daemon waits for a new parent. `None` if it ends with its parent.
    pub orphan_timeout: Option<Duration>,
}

impl Tree {
    pub const FLAT: Self = Self { fanout: usize::MAX, orphan_timeout: None };

    pub fn has_relays(self) -> bool {
        self.fanout < usize::MAX
    }
}

impl Launcher {
    pub fn tree(&self, hosts: usize) -> Tree {
        if hosts <= self.direct_hosts {
            return Tree::FLAT;
        }
        let timeout = Some(self.link_timeout).filter(|it| !it.is_zero()).unwrap_or(ORPHAN_TIMEOUT);
        Tree { fanout: self.fanout, orphan_timeout: self.outlives_nodes.then_some(timeout) }
    }

    /// Whether the launcher's node gets a daemon too. `hosts` is the number of hosts in the launch,
    /// and `cpus` is the total that its ranks use, if known. The scheduler decides, unless the user
    /// has set the parameter.
    pub fn needs_own_daemon(
        &self,
        settings: &Settings,
        hosts: usize,
        cpus: Option<u32>,
    ) -> Result<bool, mca::Error> {
        Ok(match &self.way {
            _ if self.container.is_some() => true,
            Way::Starter(starter)
                if matches!(settings.get(&OWN_DAEMON)?.source, Source::Default) =>
            {
                starter.needs_own_daemon(hosts, cpus)
            }
            _ => self.own_daemon,
        })
    }
}
