//! Answering a node's request for a rank's data at the nearest relay that has it.
//!
//! A relay keeps the data that passes it on the way to the nodes below. If several of them ask for
//! one rank at the same time, as all may for rank 0, only the first request goes on.

use std::collections::BTreeMap;

use pmix::{FenceData, PeerMessage, Wanted};
use protocol::{DaemonId, RunId};
use rmaps::Proc;

/// The data that a relay keeps. Past this, it starts anew.
const MAX_BYTES: usize = 16 << 20;

/// A message between two nodes' servers, with the daemon that it is for.
pub(super) type Letter = (DaemonId, PeerMessage);

#[derive(Debug, Default)]
pub(super) struct Fetches {
    known: BTreeMap<(RunId, Proc), FenceData>,
    bytes: usize,
    /// The ranks whose data is on its way, each with the requests that wait for it.
    asked: BTreeMap<(RunId, Proc), Vec<Letter>>,
}

impl Fetches {
    /// Takes a message from this node or one below. Returns the one that goes on, if any.
    pub fn ask(&mut self, run: RunId, letter: Letter) -> Option<Letter> {
        let PeerMessage::Fetch { proc, from, wanted } = &letter.1 else { return Some(letter) };
        if !wanted.accepts_copy() {
            return Some(letter);
        }
        if let Some(data) = self.known.get(&(run, *proc)).filter(|it| it.has_key(&wanted.key)) {
            return Some((*from, PeerMessage::Fetched(*proc, wanted.clone(), Some(data.clone()))));
        }
        match self.asked.get_mut(&(run, *proc)) {
            Some(waiting) => waiting.push(letter),
            None => return self.asked.insert((run, *proc), Vec::new()).is_none().then_some(letter),
        }
        None
    }

    /// Looks at a message for this node or one below. Returns what follows for the waiting requests.
    pub fn learn(&mut self, run: RunId, message: &PeerMessage) -> Vec<Letter> {
        let PeerMessage::Fetched(proc, _, data) = message else { return Vec::new() };
        let Some(waiting) = self.asked.remove(&(run, *proc)) else { return Vec::new() };
        if let Some(data) = data {
            self.bytes += data.size();
            if self.bytes > MAX_BYTES {
                (self.known, self.bytes) = (BTreeMap::new(), data.size());
            }
            self.known.insert((run, *proc), data.clone());
        }
        let answer = |letter: Letter| match &letter.1 {
            PeerMessage::Fetch { from, wanted, .. } if has(data, wanted) => {
                (*from, PeerMessage::Fetched(*proc, wanted.clone(), data.clone()))
            }
            _ => letter,
        };
        waiting.into_iter().map(answer).collect()
    }

    /// After a fence the ranks may have new data. Returns the requests that must now go on themselves.
    pub fn forget(&mut self, run: RunId) -> Vec<Letter> {
        self.known.retain(|&(of, _), _| of != run);
        self.asked
            .extract_if(.., |&(of, _), _| of == run)
            .flat_map(|(_, waiting)| waiting)
            .collect()
    }
}

fn has(data: &Option<FenceData>, wanted: &Wanted) -> bool {
    data.as_ref().is_some_and(|data| data.has_key(&wanted.key))
}
