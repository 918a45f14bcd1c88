//! Collecting the hosts of a list, in which a name may be repeated.

use std::collections::HashMap;

use super::host::this_host;
use super::{Allocation, Error, Host, Mention, Mistake, Origin};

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

    /// Like `add`, but fails if the name was listed before with another user or port. Another port
    /// may lead to another machine.
    pub(super) fn add_checking_login(&mut self, host: Host) -> Result<(), Mistake> {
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

    /// The index of the host `name`. This machine is found both as `localhost` and by its host
    /// name.
    pub fn position(&self, name: &str) -> Option<usize> {
        let other_name = || match this_host() {
            own if name == own => Some("localhost".to_owned()),
            own => (name == "localhost").then_some(own),
        };
        self.by_name.get(name).or_else(|| self.by_name.get(&other_name()?)).copied()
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
