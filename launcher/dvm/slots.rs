//! Who has which of a set's slots, and who waits.
//!
//! Only a job knows whether it fits. So the first in line is shown what is in use, and either claims
//! slots or passes. Those behind it wait even if they would fit, so that a large job is not starved.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::time::{Duration, Instant};

use rmaps::RangeSet;

use super::Reply;

/// A job that takes longer over its turn may have been stopped, and others may overtake it.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Waiter {
    New,
    Asked(Instant),
    Passed(u64),
}

#[derive(Debug)]
pub struct Slots {
    busy: Vec<Option<BTreeSet<u32>>>,
    /// It grows whenever a job that passed might now answer otherwise.
    version: u64,
    queue: VecDeque<(u64, Waiter)>,
    claims: HashMap<u64, Vec<(usize, RangeSet)>>,
}

impl Slots {
    pub fn new(members: usize) -> Self {
        Self {
            busy: vec![Some(BTreeSet::new()); members],
            version: 0,
            queue: VecDeque::new(),
            claims: HashMap::new(),
        }
    }

    pub fn running(&self) -> impl Iterator<Item = u64> {
        self.claims.keys().copied()
    }

    pub fn waiting(&self) -> impl Iterator<Item = u64> {
        self.queue.iter().map(|&(job, _)| job)
    }

    /// Those that run or wait.
    pub fn jobs(&self) -> impl Iterator<Item = u64> {
        self.running().chain(self.waiting())
    }

    pub fn is_lost(&self, member: usize) -> bool {
        !matches!(self.busy.get(member), Some(Some(_)))
    }

    pub fn enqueue(&mut self, job: u64) {
        self.queue.push_back((job, Waiter::New));
    }

    pub fn pass(&mut self, job: u64, version: u64) {
        self.note(job, Waiter::Passed(version));
    }

    /// A claim that was overtaken is refused, and the job gets another turn.
    pub fn claim(&mut self, job: u64, claim: Vec<(usize, RangeSet)>) -> bool {
        let is_free = |(member, slots): &(usize, RangeSet)| matches!(self.busy.get(*member), Some(Some(busy)) if !busy.iter().any(|&it| slots.contains(it)));
        if !claim.iter().all(is_free) {
            self.note(job, Waiter::New);
            return false;
        }
        self.queue.retain(|&(waiter, _)| waiter != job);
        claim.iter().for_each(|(member, slots)| {
            self.busy[*member].iter_mut().for_each(|busy| busy.extend(slots.iter()))
        });
        self.claims.entry(job).or_default().extend(claim);
        true
    }

    pub fn leave(&mut self, job: u64) {
        self.queue.retain(|&(waiter, _)| waiter != job);
        for (member, slots) in self.claims.remove(&job).into_iter().flatten() {
            self.busy[member]
                .iter_mut()
                .for_each(|busy| busy.retain(|&slot| !slots.contains(slot)));
            self.version += 1;
        }
    }

    pub fn lose(&mut self, member: usize) {
        self.busy[member] = None;
        self.version += 1;
    }

    /// When [`Self::poll_turn`] may have news although nothing has happened.
    pub fn poll_timeout(&self, now: Instant) -> Option<Instant> {
        self.queue.iter().find_map(|&(_, waiter)| {
            if let Waiter::Asked(until) = waiter {
                Some(until).filter(|&it| it > now)
            } else {
                None
            }
        })
    }

    pub fn poll_turn(&mut self, now: Instant) -> Option<(u64, Reply)> {
        let (job, first) = self
            .queue
            .iter_mut()
            .find(|(_, waiter)| !matches!(*waiter, Waiter::Asked(until) if until <= now))?;
        if matches!(first, Waiter::Asked(_)) || *first == Waiter::Passed(self.version) {
            return None;
        }
        *first = Waiter::Asked(now + PATIENCE);
        let busy =
            self.busy.iter().map(|it| Some(it.as_ref()?.iter().copied().collect())).collect();
        Some((*job, Reply::Turn { version: self.version, busy }))
    }

    fn note(&mut self, job: u64, state: Waiter) {
        self.queue
            .iter_mut()
            .filter(|(waiter, _)| *waiter == job)
            .for_each(|(_, waiter)| *waiter = state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn next(slots: &mut Slots, now: Instant) -> Option<u64> {
        slots.poll_turn(now).map(|(job, _)| job)
    }

    #[test]
    fn a_job_that_passed_holds_up_the_rest_until_slots_come_free() {
        let (mut slots, now) = (Slots::new(1), Instant::now());
        assert!(slots.claim(1, vec![(0, (0..1).into())]));
        [2, 3].into_iter().for_each(|job| slots.enqueue(job));
        assert_eq!(next(&mut slots, now), Some(2));
        slots.pass(2, 0);
        assert_eq!(next(&mut slots, now + PATIENCE), None);
        slots.leave(1);
        assert_eq!(next(&mut slots, now), Some(2));
    }

    #[test]
    fn a_silent_job_is_overtaken_and_its_late_claim_is_checked() {
        let (mut slots, now) = (Slots::new(1), Instant::now());
        [1, 2].into_iter().for_each(|job| slots.enqueue(job));
        assert_eq!(
            [now, now, now + PATIENCE].map(|now| next(&mut slots, now)),
            [Some(1), None, Some(2)]
        );
        assert_eq!([2, 1].map(|job| slots.claim(job, vec![(0, (0..1).into())])), [true, false]);
        assert_eq!(next(&mut slots, now + PATIENCE), Some(1));
    }
}
