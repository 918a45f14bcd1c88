//! Process launch management: starting prun's daemon on other hosts.
//!
//! There are two ways. A remote [`shell`] runs one daemon, whose standard streams become the link.
//! A scheduler's [`starter`] runs many, which then call back over TCP.

pub(crate) mod bootstrap;
mod rsh;
pub mod shell;
mod ssh;
pub mod starter;

use std::num::NonZeroUsize;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use mca::{Framework, Param, Settings};

pub use self::bootstrap::{DAEMON_ARGUMENT, GREETING};
use self::shell::{RemoteShell, Shells};
use self::starter::Starter;
use crate::Scheduler;
use crate::managers::{gridengine, lsf, pbs, slurm};

pub(crate) static FRAMEWORK: Framework<Method> = Framework {
    name: "plm",
    params: &[&FANOUT.declaration, &TAKE_OVER.declaration, &OWN_DAEMON.declaration],
    components: &[
        &slurm::STARTER,
        &pbs::STARTER,
        &lsf::STARTER,
        &gridengine::STARTER,
        &ssh::COMPONENT,
        &rsh::COMPONENT,
    ],
};

static FANOUT: Param<NonZeroUsize> =
    Param::new("plm_base_fanout", "256", "How many daemons link to the launcher, or to one relay");

static TAKE_OVER: Param<u32> = Param::new(
    "plm_base_take_over_ms",
    "1800",
    "How long a relay has to log in to a host, before the launcher does it",
);

static OWN_DAEMON: Param<bool> = Param::new(
    "ras_base_launch_orted_on_hn",
    "false",
    "Whether the scheduler starts a daemon on the launcher's own node too",
);

pub(crate) type Pending<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

/// Sets a remote shell up, or declines because the settings ask for another.
type OpenShell = fn(&Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error>;

pub(crate) enum Method {
    Shell(OpenShell),
    /// Works within an allocation, which brings the [`Starter`] along.
    Scheduler,
}

/// How this run starts its daemons.
pub struct Launcher {
    pub way: Way,
    pub fanout: usize,
    pub take_over: Duration,
    /// The launcher's own node is treated like any other.
    pub own_daemon: bool,
}

pub enum Way {
    Shells(Rc<Shells>),
    Starter(Rc<dyn Starter>),
}

impl Launcher {
    pub fn select(settings: &Settings, scheduler: Option<&Scheduler>) -> Result<Self, mca::Error> {
        let plugin = scheduler
            .map(|it| it.starter_name.as_str())
            .filter(|name| FRAMEWORK.component(name).is_none());
        let mut shells = Vec::new();
        let mut starter = None;
        for name in FRAMEWORK.select_names(settings, plugin.as_slice())? {
            match FRAMEWORK.component(name).map(|component| &component.implementation) {
                Some(Method::Shell(open)) => shells.extend(open(settings)?),
                _ if shells.is_empty() => {
                    starter = starter.or(scheduler.filter(|it| it.starter_name == name))
                }
                _ => {}
            }
        }
        Ok(Self {
            fanout: settings.get(&FANOUT)?.value.get(),
            take_over: Duration::from_millis(settings.get(&TAKE_OVER)?.value.into()),
            own_daemon: settings.get(&OWN_DAEMON)?.value && starter.is_some(),
            way: match starter {
                Some(scheduler) => Way::Starter(scheduler.starter.clone()),
                None => Way::Shells(Rc::new(Shells::new(shells))),
            },
        })
    }
}
