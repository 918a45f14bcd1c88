//! The `plm` framework: its components and parameters, and the choice of how daemons are started.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::rc::Rc;
use std::time::Duration;

use mca::{Component, Framework, Param, Settings, Source};

use crate::managers::{flux, gridengine, lsf, pbs, slurm};
use crate::plm::container::{self, Container};
use crate::plm::shell::Shells;
#[cfg(feature = "plm-ssh")]
use crate::plm::ssh;
use crate::plm::{Launcher, Method, OWN_DAEMON, Way, rsh, throttle};
use crate::scheduler::Scheduler;

pub(crate) static FRAMEWORK: Framework<Method> = Framework::new(
    "plm",
    "How daemons are started",
    &[
        #[cfg(feature = "plm-flux")]
        &flux::STARTER,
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
    &TREE_FANOUT.declaration,
    &NO_TREE.declaration,
    &ROUTING.declaration,
    &TAKE_OVER.declaration,
    &throttle::CONCURRENT.declaration,
    &throttle::DELAY.declaration,
    &NO_QRSH.declaration,
    &OWN_DAEMON.declaration,
    &container::COMMAND.declaration,
    &LINK_TIMEOUT.declaration,
]);

static ISOLATED: Component<Method> =
    Component::new("isolated", "None: ranks run on this machine only", Method::Shell(|_| Ok(None)));

static FANOUT: Param<NonZeroUsize> = Param::new(
    "plm_base_fanout",
    "256",
    "The most daemons that link to the launcher, or to one relay",
)
.also(&["routed_radix", "rml_base_radix"]);

static TREE_FANOUT: Param<NonZeroUsize> = Param::new(
    "plm_base_tree_fanout",
    "32",
    "The fan-out that is used instead once there are relays, unless plm_base_fanout is set",
);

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
    "How long a relay has to log in to a host, besides three times its own login, before the launcher does it",
);

static LINK_TIMEOUT: Param<Duration> = Param::new(
    "plm_base_link_timeout",
    "30",
    "After how many seconds of silence a link counts as cut, or 0 for never",
);

impl Launcher {
    pub fn select(
        settings: &Settings,
        scheduler: Option<&Scheduler>,
        container: Option<Container>,
    ) -> Result<Self, mca::Error> {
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
        // A relay in a container may not have ssh or the user's keys.
        let has_relays = settings.get(&ROUTING)?.value != "direct"
            && (starter.is_some() || !(settings.get(&NO_TREE)?.value || container.is_some()));
        let fanout = settings.get(&FANOUT)?;
        Ok(Self {
            direct_hosts: if has_relays { fanout.value.get() } else { usize::MAX },
            fanout: match fanout.source {
                Source::Default => settings.get(&TREE_FANOUT)?.value.get(),
                _ => fanout.value.get(),
            },
            outlives_nodes: !settings.get(&pfexec::END_ON_FAILURE)?.value,
            link_timeout: settings.get(&LINK_TIMEOUT)?.value,
            take_over: Duration::from_millis(settings.get(&TAKE_OVER)?.value.into()),
            own_daemon: settings.get(&OWN_DAEMON)?.value && starter.is_some(),
            way: match starter {
                Some((_, starter)) => Way::Starter(starter.clone()),
                None => Way::Shells(Rc::new(Shells::new(shells, settings, container.clone())?)),
            },
            container,
        })
    }
}
