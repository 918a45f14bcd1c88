//! What one end must remember, so that no message between the head and a node is lost with a relay.
//!
//! Links keep messages in order, so only the last ones can be lost. It is therefore enough that each
//! end counts what it has received. The messages carry no numbers.

use std::collections::VecDeque;

/// The other end is told the count after this many messages.
const REPORT_INTERVAL: u64 = 32;

#[derive(Debug)]
pub(super) struct Journal<T> {
    /// What was sent, and is not known to have arrived.
    unconfirmed: VecDeque<T>,
    /// How many messages came before those.
    confirmed: u64,
    received: u64,
}

impl<T> Default for Journal<T> {
    fn default() -> Self {
        Self { unconfirmed: VecDeque::new(), confirmed: 0, received: 0 }
    }
}

impl<T> Journal<T> {
    pub fn keep(&mut self, message: T) {
        self.unconfirmed.push_back(message);
    }

    /// The other end has received this many messages in all.
    pub fn confirm(&mut self, count: u64) {
        while self.confirmed < count && self.unconfirmed.pop_front().is_some() {
            self.confirmed += 1;
        }
    }

    pub fn unconfirmed(&self) -> &VecDeque<T> {
        &self.unconfirmed
    }

    /// Counts a message from the other end. Tells whether it is time to report the count.
    pub fn count_one(&mut self) -> bool {
        self.received += 1;
        self.received.is_multiple_of(REPORT_INTERVAL)
    }

    pub fn received(&self) -> u64 {
        self.received
    }
}
