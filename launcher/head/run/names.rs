//! What ranks have published for other jobs to look up.

use std::collections::HashMap;

use bytes::Bytes;
use pmix::{Answer, Lifetime, Published, Status};
use rmaps::{JobId, Proc};

use crate::request::Asker;

#[derive(Debug)]
pub(super) struct Entry {
    pub published: Published,
    pub owner: Proc,
    pub lifetime: Lifetime,
    pub is_for_own_job: bool,
}

#[derive(Debug)]
struct Lookup {
    asker: Asker,
    keys: Vec<Bytes>,
    needed: usize,
}

#[derive(Debug, Default)]
pub(super) struct Names {
    /// Oldest first.
    entries: HashMap<Bytes, Vec<Entry>>,
    waiting: Vec<Lookup>,
}

impl Names {
    fn find(&self, key: &Bytes, reader: JobId) -> Option<usize> {
        self.entries
            .get(key)?
            .iter()
            .position(|entry| !entry.is_for_own_job || entry.owner.job == reader)
    }

    /// One key can have several values if each is removed when it is read. Open MPI relies on that.
    pub fn publish(&mut self, entries: Vec<Entry>) -> Status {
        let clashes = |it: &Entry| {
            it.lifetime != Lifetime::FirstRead
                && self.find(&it.published.key, it.owner.job).is_some()
        };
        if entries.iter().any(clashes) {
            return Status::DuplicateKey;
        }
        entries.into_iter().for_each(|entry| {
            self.entries.entry(entry.published.key.clone()).or_default().push(entry)
        });
        Status::Success
    }

    pub fn unpublish(&mut self, owner: Proc, keys: &[Bytes]) -> Status {
        let removed = self.remove(|entry| {
            entry.owner == owner && (keys.is_empty() || keys.contains(&entry.published.key))
        });
        if removed == 0 && !keys.is_empty() { Status::NotFound } else { Status::Success }
    }

    /// The answer comes from [`Self::poll_answer`].
    pub fn look_up(&mut self, asker: Asker, keys: Vec<Bytes>, needed: usize) {
        self.waiting.push(Lookup { asker, keys, needed });
    }

    pub fn abandon(&mut self, asker: Asker) {
        self.waiting.retain(|lookup| lookup.asker != asker);
    }

    pub fn poll_answer(&mut self) -> Option<(Asker, Answer)> {
        let is_due = |it: &Lookup| {
            it.keys.iter().filter_map(|key| self.find(key, it.asker.proc.job)).count() >= it.needed
        };
        let Lookup { asker, keys, .. } = self.waiting.remove(self.waiting.iter().position(is_due)?);
        let read = |key: &Bytes| {
            let (index, entries) = (self.find(key, asker.proc.job)?, self.entries.get_mut(key)?);
            let published = entries[index].published.clone();
            if entries[index].lifetime == Lifetime::FirstRead {
                entries.remove(index);
            }
            if entries.is_empty() {
                self.entries.remove(key);
            }
            Some(published)
        };
        let found = Vec::from_iter(keys.iter().filter_map(read));
        Some((
            asker,
            if found.is_empty() { Answer::Plain(Status::NotFound) } else { Answer::Found(found) },
        ))
    }

    pub fn rank_ended(&mut self, proc: Proc) {
        self.waiting.retain(|lookup| lookup.asker.proc != proc);
        self.remove(|entry| entry.lifetime == Lifetime::Rank && entry.owner == proc);
    }

    pub fn job_ended(&mut self, job: JobId) {
        self.remove(|entry| {
            entry.owner.job == job && (entry.lifetime == Lifetime::Job || entry.is_for_own_job)
        });
    }

    fn remove(&mut self, is_unwanted: impl Fn(&Entry) -> bool) -> usize {
        let removed = self
            .entries
            .values_mut()
            .map(|entries| entries.extract_if(.., |it| is_unwanted(it)).count())
            .sum();
        self.entries.retain(|_, entries| !entries.is_empty());
        removed
    }
}
