//! One host of a list, with its slots and its login.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    /// The name as it was written. It is never shortened at a dot, and is compared exactly.
    pub name: String,
    pub user: Option<String>,
    pub port: Option<u16>,
    pub slots: Slots,
    pub max_slots: Option<u32>,
    /// The value of Hydra's `binding=`.
    pub binding: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Slots {
    Stated(u32),
    /// One slot for each core. The count is unknown until the host's daemon has reported its
    /// topology.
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

    /// Merges another entry for the same node into this one. When a name is repeated, an entry
    /// without a count adds one slot.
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

pub(crate) fn this_host() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into_owned())
}
