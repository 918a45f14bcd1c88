//! Hosts as users list them: with `-H`, or in a hostfile.

pub(crate) mod entry;
mod file;
mod ranges;

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub(crate) use entry::expand_names;
pub use entry::{of_names, parse_list};
pub use file::{Hostfile, read_hostfile};
pub use ranges::fold;

use crate::{Allocation, Origin};

/// The most names that a list may expand to, repeats included.
pub(crate) const MAX_HOSTS: usize = 1 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// Opaque: never cut at a dot, and compared as it is.
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Slots,
    pub max_slots: Option<u32>,
    /// The value of Hydra's `binding=`.
    pub binding: Option<String>,
}

/// One place in a list or file where a host is named.
#[derive(Clone, Copy, Debug)]
pub struct Mention {
    /// The host's position among the distinct hosts.
    pub host: usize,
    pub slots: Slots,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slots {
    Stated(u32),
    /// One for each core, so unknown until the host has checked in.
    PerCore,
}

impl Slots {
    pub fn stated(self) -> Option<u32> {
        if let Self::Stated(count) = self { Some(count) } else { None }
    }
}

impl Host {
    pub fn named(name: String) -> Self {
        Self { name, user: None, port: None, slots: Slots::PerCore, max_slots: None, binding: None }
    }

    /// Takes in another mention of the same node. Among repeats, a bare name counts as one slot.
    pub fn absorb(&mut self, other: &Self) {
        let count = |slots: Slots| slots.stated().unwrap_or(1);
        let most = |host: &Self| host.max_slots.unwrap_or(count(host.slots));
        self.max_slots =
            self.max_slots.or(other.max_slots).map(|_| most(self).saturating_add(most(other)));
        self.slots = Slots::Stated(count(self.slots).saturating_add(count(other.slots)));
        self.user = self.user.take().or_else(|| other.user.clone());
        self.port = self.port.or(other.port);
        self.binding = self.binding.take().or_else(|| other.binding.clone());
    }
}

/// Gathers hosts so that repeats add up.
#[derive(Debug, Default)]
pub struct HostSet {
    hosts: Vec<Host>,
    by_name: HashMap<String, usize>,
    mentions: Vec<Mention>,
}

impl HostSet {
    /// Returns the host's position.
    pub fn add(&mut self, host: Host) -> usize {
        let position = *self.by_name.entry(host.name.clone()).or_insert(self.hosts.len());
        self.mentions.push(Mention { host: position, slots: host.slots });
        match self.hosts.get_mut(position) {
            Some(known) => known.absorb(&host),
            None => self.hosts.push(host),
        }
        position
    }

    /// Another port may lead to another machine, so a user's mentions of one name must agree.
    fn add_agreeing(&mut self, host: Host) -> Result<(), Mistake> {
        fn differ<T: PartialEq>(a: &Option<T>, b: &Option<T>) -> bool {
            a.is_some() && b.is_some() && a != b
        }
        match self.by_name.get(&host.name).map(|&position| &self.hosts[position]) {
            Some(known) if differ(&known.user, &host.user) || differ(&known.port, &host.port) => {
                return Err(Mistake::Login(host.name));
            }
            _ => self.add(host),
        };
        Ok(())
    }

    /// This machine is found under either of its names.
    pub fn position(&self, name: &str) -> Option<usize> {
        let twin = || match this_host() {
            own if name == own => Some("localhost".to_owned()),
            own => (name == "localhost").then_some(own),
        };
        self.by_name.get(name).or_else(|| self.by_name.get(&twin()?)).copied()
    }

    pub fn hosts(&self) -> &[Host] {
        &self.hosts
    }

    pub(crate) fn into_allocation(self, origin: Origin) -> Result<Allocation, Error> {
        if self.hosts.is_empty() {
            Err(Error::Empty(origin))
        } else {
            Ok(Allocation { hosts: self.hosts, origin, mentions: self.mentions })
        }
    }
}

impl Allocation {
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

    /// The hosts of `wanted`, in its order and with its slots, provided that `self` has them.
    /// `+n0` is its first.
    /// More slots than it gives are cut to that, unless the job `may_exceed` them.
    pub fn narrow(&self, mut wanted: Self, may_exceed: bool) -> Result<Self, Error> {
        let available: HashMap<_, _> =
            self.hosts.iter().map(|host| (host.name.as_str(), host)).collect();
        for host in &mut wanted.hosts {
            let number = host.name.strip_prefix("+n").and_then(|it| it.parse::<usize>().ok());
            if let Some(meant) = number.and_then(|number| self.hosts.get(number)) {
                host.name.clone_from(&meant.name);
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

fn this_host() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into_owned())
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the list of hosts: {0}")]
    List(Mistake),
    #[error("{}:{line}: {mistake}", path.display())]
    Line { path: PathBuf, line: usize, mistake: Mistake },
    #[error("{0}: {1}")]
    Name(Origin, Mistake),
    #[error("cannot read the hostfile {}: {}", .0.display(), .1)]
    Unreadable(PathBuf, io::Error),
    #[error("{0} counts the hosts of an allocation or a hostfile, and there is none")]
    Relative(String),
    #[error("{0} names no host")]
    Empty(Origin),
    #[error("all hosts of {0} are excluded")]
    NoneLeft(Origin),
    #[error("{name} is not among the hosts that the job may use")]
    Outside { name: String, within: Origin, has: String },
}

/// What is wrong with one entry of a list or file.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Mistake {
    #[error("{0:?} is not a host name")]
    Name(String),
    #[error("{0:?} starts with -, so ssh would take it for an option")]
    Dash(String),
    #[error("{0:?} is not a user name")]
    User(String),
    #[error("{0:?} is not a range such as [1-4,7]")]
    Range(String),
    #[error("the list is past the cap of {MAX_HOSTS} hosts")]
    TooMany,
    #[error("{0} must be a whole number, not {1:?}")]
    Number(&'static str, String),
    #[error("{0:?} is none of slots=, max_slots=, user= and port=")]
    Attribute(String),
    #[error("{0:?} follows the host's name, and is not of the form slots=4")]
    Extra(String),
    #[error(
        "{0} is named again with another user or port; give each a name of its own in ssh_config"
    )]
    Login(String),
    #[error("{0} is given twice")]
    Twice(&'static str),
    #[error("slots={0} is more than max_slots={1}")]
    PastMaximum(u32, u32),
    #[error("the comment that starts with /* has no end")]
    OpenComment,
}
