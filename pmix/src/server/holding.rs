//! Which of a node's ranks are held for a debugger, and where.

use std::collections::BTreeMap;
use std::time::Instant;

use rmaps::Rank;

use super::outbox::{Call, Peer, PmiCall};
use crate::{Hold, pmi};

/// A rank at a place where it can be held, with what is needed to let it go on.
#[derive(Debug)]
pub(super) enum Stop {
    PmixInit(Call),
    /// With the version that the rank has asked for.
    PmiInit(PmiCall, pmi::Version),
    /// With the name of the point, if the rank gave one.
    Point(Peer, Option<String>),
}

/// It exists until the job is released.
#[derive(Debug)]
pub(super) struct Holding {
    pub place: Hold,
    /// A rank may run several clients.
    pub stops: BTreeMap<Rank, Vec<Stop>>,
    /// When to tell the user that some rank has not stopped.
    pub late_at: Option<Instant>,
    /// The head has been told that all ranks are held, or no longer waits for that.
    pub is_settled: bool,
}

impl Holding {
    pub fn new(hold: Option<Hold>) -> Option<Self> {
        let place = hold.filter(|it| *it != Hold::Exec)?;
        Some(Self { place, stops: BTreeMap::new(), late_at: None, is_settled: false })
    }

    pub fn holds(&self, rank: Rank) -> bool {
        self.stops.contains_key(&rank)
    }

    pub fn settle(&mut self) {
        (self.is_settled, self.late_at) = (true, None);
    }

    pub fn is_at(&self, stop: &Stop) -> bool {
        match (&self.place, stop) {
            (Hold::Init, Stop::PmixInit(_) | Stop::PmiInit(..)) => true,
            (Hold::App(wanted), Stop::Point(_, name)) => wanted.as_ref().is_none_or(|wanted| {
                name.as_ref().is_some_and(|name| name.eq_ignore_ascii_case(wanted))
            }),
            _ => false,
        }
    }
}
