//! The hosts that a job may use, and selecting some of them.

use std::collections::HashMap;

use super::host::this_host;
use super::{Error, Host, Origin, Slots, fold};

/// Distinct hosts, in the order in which they were first named.
#[derive(Clone, Debug)]
pub struct Allocation {
    pub hosts: Vec<Host>,
    pub origin: Origin,
    /// The hosts as they were named, with repeats.
    pub mentions: Vec<Mention>,
}

/// One place in a list or file where a host is named.
#[derive(Clone, Copy, Debug)]
pub struct Mention {
    /// The host's position among the distinct hosts.
    pub host: usize,
    pub slots: Slots,
}

impl Allocation {
    pub fn this_machine() -> Self {
        Self::of(vec![Host::named("localhost".into())], Origin::ThisMachine)
    }

    /// Hosts that were each named once.
    pub fn of(hosts: Vec<Host>, origin: Origin) -> Self {
        let mention = |(host, it): (usize, &Host)| Mention { host, slots: it.slots };
        Self { mentions: hosts.iter().enumerate().map(mention).collect(), hosts, origin }
    }

    /// Only the hosts for which `keeps` holds.
    pub fn filter(self, mut keeps: impl FnMut(&Host) -> bool) -> Result<Self, Error> {
        let (mut hosts, mut positions) = (Vec::new(), Vec::new());
        for host in self.hosts {
            let is_kept = keeps(&host);
            positions.push(is_kept.then_some(hosts.len()));
            hosts.extend(is_kept.then_some(host));
        }
        if hosts.is_empty() {
            return Err(Error::NoneLeft(self.origin));
        }
        let moved = |it: &Mention| Some(Mention { host: positions[it.host]?, ..*it });
        Ok(Self {
            hosts,
            origin: self.origin,
            mentions: self.mentions.iter().filter_map(moved).collect(),
        })
    }

    /// Selects the hosts of `wanted`, in its order and with its slots. It is an error if `self`
    /// lacks one of them. `+n0` means the first host of `self`. A slot count above the count in
    /// `self` is reduced to that count, unless `may_exceed` is set.
    pub fn narrow(&self, mut wanted: Self, may_exceed: bool) -> Result<Self, Error> {
        let available: HashMap<_, _> =
            self.hosts.iter().map(|host| (host.name.as_str(), host)).collect();
        for host in &mut wanted.hosts {
            let number = host.name.strip_prefix("+n").and_then(|it| it.parse::<usize>().ok());
            if let Some(numbered) = number.and_then(|number| self.hosts.get(number)) {
                host.name.clone_from(&numbered.name);
            } else if host.name == "localhost" && !available.contains_key("localhost") {
                host.name = this_host();
            }
            let Some(given) = available.get(host.name.as_str()) else {
                let has = fold(self.hosts.iter().map(|it| it.name.as_str()));
                return Err(Error::Outside {
                    name: host.name.clone(),
                    within: self.origin.clone(),
                    has,
                });
            };
            match (host.slots, given.slots) {
                (Slots::Stated(more), Slots::Stated(slots)) if more > slots && !may_exceed => {
                    (host.slots, wanted.origin) = (given.slots, self.origin.clone());
                }
                (Slots::PerCore, slots) => host.slots = slots,
                _ => {}
            }
            host.user = host.user.take().or(given.user.clone());
            host.binding = host.binding.take().or(given.binding.clone());
            (host.port, host.max_slots) =
                (host.port.or(given.port), host.max_slots.or(given.max_slots));
        }
        Ok(wanted)
    }
}
