//! The shape of the tree of daemons that call the head. It grows from those that have called, so a
//! slow host holds up no other.

use std::collections::{HashMap, VecDeque};

use protocol::DaemonId;

use crate::head::LOCAL;

pub struct Shape {
    fanout: usize,
    /// Those with room for more children, nearest to the head first. [`LOCAL`] is the head.
    vacancies: VecDeque<(DaemonId, usize)>,
    parents: HashMap<DaemonId, DaemonId>,
}

impl Shape {
    pub fn new(fanout: usize) -> Self {
        Self { fanout, vacancies: [(LOCAL, fanout)].into(), parents: HashMap::new() }
    }

    /// The daemon can take children from now on.
    pub fn offer(&mut self, daemon: DaemonId) {
        self.vacancies.push_back((daemon, self.fanout));
    }

    /// Finds a parent, if one has room.
    pub fn place(&mut self, child: DaemonId) -> Option<DaemonId> {
        let (parent, room) = self.vacancies.pop_front()?;
        if room > 1 {
            self.vacancies.push_front((parent, room - 1));
        }
        self.parents.insert(child, parent);
        Some(parent)
    }

    /// The head takes a child, with or without room.
    pub fn take_over(&mut self, child: DaemonId) {
        self.parents.insert(child, LOCAL);
    }

    /// The daemon has gone, and leaves its place to another.
    pub fn remove(&mut self, daemon: DaemonId) {
        let Some(parent) = self.parents.remove(&daemon) else { return };
        self.vacancies.retain(|&(parent, _)| parent != daemon);
        if parent == LOCAL || self.parents.contains_key(&parent) {
            self.vacancies.push_front((parent, 1));
        }
    }
}
