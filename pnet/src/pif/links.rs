//! Which interfaces and ports prun's own TCP links may use.

use std::net::IpAddr;

use mca::{Declaration, Param, Settings};
use serde::{Deserialize, Serialize};

use crate::pif::filter::{Filter, Ports, Selectors};
use crate::pif::{self, Interface};

pub(crate) static PARAMS: &[&Declaration] = &[
    &INCLUDE.declaration,
    &EXCLUDE.declaration,
    #[cfg(feature = "static-ports")]
    &PORTS.declaration,
];

static INCLUDE: Param<Selectors> = Param::new(
    "pif_base_include",
    "",
    "The interfaces or networks that prun's own TCP links may use",
)
.also(&["oob_tcp_if_include", "oob_tcp_include", "prte_if_include"]);

static EXCLUDE: Param<Selectors> =
    Param::new("pif_base_exclude", "", "The interfaces or networks that they may not use").also(&[
        "oob_tcp_if_exclude",
        "oob_tcp_exclude",
        "prte_if_exclude",
    ]);

static PORTS: Param<Ports> =
    Param::new("pif_base_ports", "", "The ports on which they listen, if not any")
        .also(&["oob_tcp_static_ipv4_ports", "oob_tcp_dynamic_ipv4_ports"]);

/// The user's choice of interfaces and ports. It is the same for all nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkPolicy(Filter);

#[derive(Debug, thiserror::Error)]
#[error("oob_tcp_if_include and oob_tcp_if_exclude leave no interface on {host}, which has {has}")]
pub struct NoInterface {
    host: String,
    has: String,
}

impl LinkPolicy {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        Filter::select(settings, [&INCLUDE, &EXCLUDE], &PORTS).map(Self)
    }

    /// The addresses at which other hosts may call this one. Loopback is the last resort.
    pub fn addresses(&self, interfaces: &[Interface]) -> Result<Vec<IpAddr>, NoInterface> {
        let usable = || interfaces.iter().filter(|it| it.reaches_other_hosts());
        let addresses: Vec<_> =
            usable().filter(|it| self.0.allows(it)).map(|it| it.address).collect();
        let wants_loopback =
            || interfaces.iter().any(|it| it.address.is_loopback() && self.0.names(it));
        match addresses[..] {
            [] if usable().next().is_none() || wants_loopback() => Ok(vec![[127, 0, 0, 1].into()]),
            [] => {
                let host = nix::unistd::gethostname().unwrap_or_default().display().to_string();
                Err(NoInterface { host, has: pif::list(interfaces) })
            }
            _ => Ok(addresses),
        }
    }

    /// The ports to try. With 0 the kernel chooses.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.0.ports().unwrap_or(&[0..=0]).iter().cloned().flatten()
    }
}
