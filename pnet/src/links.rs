//! Which interfaces and ports prun's own TCP links may use.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use mca::{Declaration, List, Param, Settings, Value};
use serde::{Deserialize, Serialize};

use crate::pif::Interface;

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

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Selector {
    Name(String),
    Network(IpNet),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Selectors(Vec<Selector>);

impl Value for Selectors {
    const EXPECTED: &'static str = "interfaces or networks, as in ib0,10.1.0.0/16";

    fn parse(text: &OsStr) -> Option<Self> {
        let selector = |word: String| match word.parse::<IpAddr>() {
            Ok(address) => Some(Selector::Network(address.into())),
            Err(_) if word.contains('/') => word.parse().ok().map(Selector::Network),
            Err(_) => Some(Selector::Name(word)),
        };
        List::parse(text)?.0.into_iter().map(selector).collect::<Option<_>>().map(Self)
    }
}

impl Selectors {
    fn cover(&self, interface: &Interface) -> bool {
        self.0.iter().any(|selector| match selector {
            Selector::Name(name) => mca::name_matches(name, interface.name.as_bytes()),
            Selector::Network(network) => network.contains(&interface.address),
        })
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
struct Ports(Vec<RangeInclusive<u16>>);

impl Value for Ports {
    const EXPECTED: &'static str = "ports, as in 5000-5010,6000";

    fn parse(text: &OsStr) -> Option<Self> {
        let range = |word: &String| {
            let (low, high) = word.split_once('-').unwrap_or((word, word));
            Some(low.parse().ok()?..=high.parse().ok()?).filter(|range| !range.is_empty())
        };
        List::parse(text)?.0.iter().map(range).collect::<Option<_>>().map(Self)
    }
}

/// The same for all nodes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LinkPolicy {
    include: Selectors,
    exclude: Selectors,
    ports: Ports,
}

#[derive(Debug, thiserror::Error)]
#[error("oob_tcp_if_include and oob_tcp_if_exclude leave no interface on {host}, which has {has}")]
pub struct NoInterface {
    host: String,
    has: String,
}

impl LinkPolicy {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let ports = cfg!(feature = "static-ports").then(|| settings.get(&PORTS)).transpose()?;
        Ok(Self {
            include: settings.get(&INCLUDE)?.value,
            exclude: settings.get(&EXCLUDE)?.value,
            ports: ports.map(|it| it.value).unwrap_or_default(),
        })
    }

    /// The addresses at which other hosts may call this one. Loopback is the last resort.
    pub fn addresses(&self, interfaces: &[Interface]) -> Result<Vec<IpAddr>, NoInterface> {
        let is_allowed = |it: &&Interface| {
            (self.include.0.is_empty() || self.include.cover(it)) && !self.exclude.cover(it)
        };
        let usable = || interfaces.iter().filter(|it| it.reaches_other_hosts());
        let addresses: Vec<_> = usable().filter(is_allowed).map(|it| it.address).collect();
        let wants_loopback =
            || interfaces.iter().any(|it| it.address.is_loopback() && self.include.cover(it));
        match addresses[..] {
            [] if usable().next().is_none() || wants_loopback() => Ok(vec![[127, 0, 0, 1].into()]),
            [] => {
                let has: Vec<_> =
                    usable().map(|it| format!("{} {}", it.name, it.address)).collect();
                let host = nix::unistd::gethostname().unwrap_or_default().display().to_string();
                Err(NoInterface { host, has: has.join(", ") })
            }
            _ => Ok(addresses),
        }
    }

    /// The ports to try. With 0 the kernel chooses.
    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.ports.0.iter().cloned().flatten().chain(self.ports.0.is_empty().then_some(0))
    }
}
