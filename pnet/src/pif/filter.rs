//! A user's choice of interfaces and ports.

use std::ffi::OsStr;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use mca::{List, Param, Settings, Value};
use serde::{Deserialize, Serialize};

use crate::pif::Interface;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Filter {
    include: Selectors,
    exclude: Selectors,
    ports: Ports,
}

impl Filter {
    pub fn select(
        settings: &Settings,
        [include, exclude]: [&'static Param<Selectors>; 2],
        ports: &'static Param<Ports>,
    ) -> Result<Self, mca::Error> {
        let ports = cfg!(feature = "static-ports").then(|| settings.get(ports)).transpose()?;
        Ok(Self {
            include: settings.get(include)?.value,
            exclude: settings.get(exclude)?.value,
            ports: ports.map(|it| it.value).unwrap_or_default(),
        })
    }

    pub fn allows(&self, interface: &Interface) -> bool {
        (self.include.0.is_empty() || self.names(interface)) && !self.exclude.cover(interface)
    }

    pub fn names(&self, interface: &Interface) -> bool {
        self.include.cover(interface)
    }

    /// `None` if the user has set no limit.
    pub fn ports(&self) -> Option<&[RangeInclusive<u16>]> {
        Some(&self.ports.0[..]).filter(|it| !it.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Selector {
    Name(String),
    Network(IpNet),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Selectors(Vec<Selector>);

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
pub(crate) struct Ports(Vec<RangeInclusive<u16>>);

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
