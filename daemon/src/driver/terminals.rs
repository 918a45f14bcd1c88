//! The terminals of the ranks that run under `--pty` or `--xterm`.

use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use pfexec::stdio::TerminalSize;
use protocol::Typed;
use rmaps::Rank;

enum Terminal {
    /// The rank has not started, and its window has this size by now.
    Expected(TerminalSize),
    /// The master side, which does not block.
    Open(OwnedFd),
}

/// A shared handle on the terminals of one step.
#[derive(Clone, Default)]
pub(super) struct Terminals(Rc<RefCell<HashMap<Rank, Terminal>>>);

impl Terminals {
    pub fn open(&self, rank: Rank, master: OwnedFd) {
        let mut all = self.0.borrow_mut();
        if let Some(Terminal::Expected(size)) = all.get(&rank) {
            _ = size.apply(&master);
        }
        all.insert(rank, Terminal::Open(master));
    }

    pub fn deliver(&self, rank: Rank, typed: Typed) {
        let mut all = self.0.borrow_mut();
        match (all.get(&rank), typed) {
            (Some(Terminal::Open(master)), Typed::Keys(keys)) => {
                _ = nix::unistd::write(master, &keys)
            }
            (Some(Terminal::Open(master)), Typed::Resize(size)) => _ = size.apply(master),
            (_, Typed::Resize(size)) => _ = all.insert(rank, Terminal::Expected(size)),
            (_, Typed::Keys(_)) => {}
        }
    }
}
