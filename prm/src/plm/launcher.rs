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

/// How this run starts its daemons.
pub struct Launcher {
    pub way: Way,
    pub fanout: usize,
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

impl Launcher {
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
