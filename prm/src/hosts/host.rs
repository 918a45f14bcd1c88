//! One host of a list, with its slots and its login.

use serde::{Deserialize, Serialize};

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

pub(super) fn this_host() -> String {
    nix::unistd::gethostname()
        .map_or_else(|_| "localhost".into(), |name| name.to_string_lossy().into_owned())
}
