//! Process launch management: starting prun's daemon on other hosts.
//!
//! There are two ways. A remote [`shell`] runs one daemon, whose standard streams become the link.
//! A scheduler's [`starter`] runs many, which then call back over TCP.

pub(crate) mod bootstrap;
pub mod build;
mod link_error;
mod rsh;
pub mod shell;
#[cfg(feature = "plm-ssh")]
mod ssh;
pub mod starter;
mod throttle;

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use mca::{Component, Framework, Param, Settings};

pub use self::bootstrap::{DAEMON_ARGUMENT, LISTEN_ARGUMENT, LISTENING, OWN_BINARY, greeting};
pub use self::link_error::{Kind, LinkError};
use self::shell::{RemoteShell, Shells};
use self::starter::Starter;
use crate::Scheduler;
use crate::managers::{gridengine, lsf, pbs, slurm};

pub(crate) static FRAMEWORK: Framework<Method> = Framework::new(
    "plm",
    "How daemons are started",
    &[
        #[cfg(feature = "plm-slurm")]
        &slurm::STARTER,
        #[cfg(feature = "plm-tm")]
        &pbs::STARTER,
        #[cfg(feature = "plm-lsf")]
        &lsf::STARTER,
        #[cfg(feature = "plm-gridengine")]
        &gridengine::STARTER,
        #[cfg(feature = "plm-ssh")]
        &ssh::COMPONENT,
        #[cfg(feature = "plm-rsh")]
        &rsh::COMPONENT,
        &ISOLATED,
    ],
)
.with(&[
    &FANOUT.declaration,
    &NO_TREE.declaration,
    &ROUTING.declaration,
    &TAKE_OVER.declaration,
    &throttle::CONCURRENT.declaration,
    &throttle::DELAY.declaration,
    &NO_QRSH.declaration,
    &OWN_DAEMON.declaration,
    &LINK_TIMEOUT.declaration,
]);

static ISOLATED: Component<Method> =
    Component::new("isolated", "None: ranks run on this machine only", Method::Shell(|_| Ok(None)));

static FANOUT: Param<NonZeroUsize> =
    Param::new("plm_base_fanout", "256", "How many daemons link to the launcher, or to one relay")
        .also(&["routed_radix", "rml_base_radix"]);

static NO_TREE: Param<bool> = Param::new(
    "plm_base_no_tree_spawn",
    "false",
    "Whether the launcher logs in to every host itself, and no relay does",
)
.also(&["plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn"]);

static ROUTING: Param<OsString> = Param::new(
    "plm_base_routed",
    "radix",
    "With \"direct\", every daemon links to the launcher. Any other value means a tree",
)
.also(&["routed"]);

static NO_QRSH: Param<bool> = Param::new(
    "plm_base_disable_qrsh",
    "false",
    "Whether ssh starts the daemons in a Grid Engine job too",
)
.also(&["plm_rsh_disable_qrsh", "plm_ssh_disable_qrsh"]);

static TAKE_OVER: Param<u32> = Param::new(
    "plm_base_take_over_ms",
    "1800",
    "How long a relay has to log in to a host, before the launcher does it",
);

static OWN_DAEMON: Param<bool> = Param::new(
    "plm_base_own_daemon",
    "false",
    "Whether the scheduler starts a daemon on the launcher's own node too",
)
.also(&["ras_base_launch_orted_on_hn"]);

static LINK_TIMEOUT: Param<Duration> = Param::new(
    "plm_base_link_timeout",
    "30",
    "After how many seconds of silence a link counts as cut, or 0 for never",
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
    pub link_timeout: Duration,
    /// The launcher's own node is treated like any other.
    pub own_daemon: bool,
}

pub enum Way {
    Shells(Rc<Shells>),
    Starter(Rc<dyn Starter>),
}

impl Launcher {
    pub fn select(settings: &Settings, scheduler: Option<&Scheduler>) -> Result<Self, mca::Error> {
        let no_qrsh = settings.get(&NO_QRSH)?.value;
        let offered = scheduler
            .and_then(|it| it.starter.as_ref())
            .filter(|(name, _)| !(no_qrsh && name == gridengine::STARTER.name));
        let plugin = offered
            .map(|(name, _)| name.as_str())
            .filter(|name| FRAMEWORK.component(name).is_none());
        let mut shells = Vec::new();
        let mut starter = None;
        for name in FRAMEWORK.select_names(settings, plugin.as_slice())? {
            match FRAMEWORK.component(name).map(|component| &component.implementation) {
                Some(Method::Shell(open)) => shells.extend(open(settings)?),
                _ if shells.is_empty() => {
                    starter = starter.or(offered.filter(|(offered, _)| offered == name))
                }
                _ => {}
            }
        }
        // Where the job outlives a lost node, that must take no other with it.
        let has_relays = settings.get(&pfexec::END_ON_FAILURE)?.value
            && settings.get(&ROUTING)?.value != "direct"
            && (starter.is_some() || !settings.get(&NO_TREE)?.value);
        Ok(Self {
            fanout: if has_relays { settings.get(&FANOUT)?.value.get() } else { usize::MAX },
            link_timeout: settings.get(&LINK_TIMEOUT)?.value,
            take_over: Duration::from_millis(settings.get(&TAKE_OVER)?.value.into()),
            own_daemon: settings.get(&OWN_DAEMON)?.value && starter.is_some(),
            way: match starter {
                Some((_, starter)) => Way::Starter(starter.clone()),
                None => Way::Shells(Rc::new(Shells::new(shells, settings)?)),
            },
        })
    }
}
