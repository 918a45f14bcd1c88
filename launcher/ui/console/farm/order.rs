//! `--keep-order`: the output of tries that have ended waits for all earlier tasks.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap};

use protocol::Stream;

use super::spool::Stored;
use crate::head::TryId;

/// A task that has finished without output takes no memory here.
#[derive(Default)]
pub struct Order {
    /// No task has finished at this position or a later one.
    end: u64,
    /// The positions before `end` whose tasks have not finished.
    unfinished: BTreeSet<u64>,
    waiting: BinaryHeap<Reverse<Waiting>>,
}

/// The fields are in the order by which output is sorted.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    position: u64,
    try_number: u32,
    is_stderr: bool,
    output: Stored,
}

impl Order {
    /// Whether all tasks before this position have finished.
    pub fn is_due(&self, position: u64) -> bool {
        position <= self.first_unfinished()
    }

    fn first_unfinished(&self) -> u64 {
        self.unfinished.first().copied().unwrap_or(self.end)
    }

    pub fn hold(&mut self, id: TryId, stream: Stream, output: Stored) {
        let is_stderr = stream == Stream::Stderr;
        self.waiting.push(Reverse(Waiting {
            position: id.position,
            try_number: id.number,
            is_stderr,
            output,
        }));
    }

    pub fn finish(&mut self, position: u64) {
        self.unfinished.extend(self.end..position);
        self.unfinished.remove(&position);
        self.end = self.end.max(position + 1);
    }

    /// Makes all output due, since no more tasks will run.
    pub fn finish_all(&mut self) {
        self.unfinished.clear();
        self.end = u64::MAX;
    }

    pub fn pop_due(&mut self) -> Option<(Stream, Stored)> {
        let front = self.first_unfinished();
        let Reverse(due) =
            PeekMut::pop(self.waiting.peek_mut().filter(|it| it.0.position <= front)?);
        Some((if due.is_stderr { Stream::Stderr } else { Stream::Stdout }, due.output))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tasks_behind_a_slow_one_cost_little() {
        let mut order = Order::default();
        (1..10_000).for_each(|position| order.finish(position));
        assert_eq!((order.unfinished.len(), order.is_due(1)), (1, false));
        order.finish(0);
        assert_eq!((order.is_due(10_000), order.is_due(10_001)), (true, false));
        assert_eq!(size_of::<Waiting>(), 24);
    }
}
