//! The node's driver: it turns what happens into events, and actions into system calls.
//!
//! A call that a stalled file system could block runs on another thread.

mod clients;
mod context;
mod crash;
mod error_file;
mod farm;
mod files;
mod gdb;
mod inner_launches;
mod inspect;
mod isolated;
mod own_command;
mod prepare;
mod rank;
mod rendezvous;
mod run;
mod shipping;
mod start;
mod step;
mod task;
mod terminals;
mod tools;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Instant;

use pfexec::Worker;
use protocol::{CheckIn, RunId, Up};

pub use self::context::Launcher;
use self::context::{NodeContext, RunContext};
pub use self::own_command::OwnCommand;
use self::run::Run;
use crate::mailbox::Inbox;
use crate::node::{Action, Event, Events, Node, RunAction, RunEvents};

/// The prun commands on this machine that have a run.
#[derive(Clone, Default)]
pub struct Launchers(Rc<RefCell<HashMap<RunId, Rc<Launcher>>>>);

impl Launchers {
    /// It must be called before the run's first message. The entry is freed when the run is closed.
    pub fn add(&self, run: RunId, launcher: Launcher) {
        self.0.borrow_mut().insert(run, launcher.into());
    }
}

pub struct Driver {
    context: Rc<NodeContext>,
    launchers: Launchers,
    events: Events,
    runs: HashMap<RunId, Run>,
}

impl Driver {
    pub fn new(worker: &Worker, check_in: CheckIn, events: Events) -> Self {
        let context = Rc::new(NodeContext::new(worker, check_in));
        Self { context, launchers: Launchers::default(), events, runs: HashMap::new() }
    }

    pub fn launchers(&self) -> Launchers {
        self.launchers.clone()
    }

    /// Serves the node until the head is done with it, or is lost.
    pub async fn run(mut self, mut inbox: Inbox<Event>, send: impl Fn(Up)) {
        let mut node = Node::new(CheckIn::clone(&self.context.check_in));
        loop {
            while let Some(action) = node.poll_action() {
                match action {
                    Action::Send(message) => {
                        log::debug!("node sends {}", message.summary());
                        send(message)
                    }
                    Action::Open(id, window) => {
                        let launcher = self.launchers.0.borrow().get(&id).cloned();
                        let events = RunEvents(self.events.clone(), id);
                        let context =
                            RunContext::new(self.context.clone(), launcher, window, events);
                        self.runs.insert(id, Run::new(context));
                    }
                    Action::Run(id, action) => {
                        let is_last = matches!(action, RunAction::Close);
                        if let Some(run) = self.runs.get_mut(&id) {
                            run.act(action);
                        }
                        if is_last {
                            self.runs.remove(&id);
                        }
                    }
                    Action::Forget(id) => {
                        self.launchers.0.borrow_mut().remove(&id);
                        self.context.copies.forget(id);
                    }
                    Action::Exit => return,
                }
            }
            let event = inbox.next(node.poll_timeout()).await.unwrap_or(Event::Timeout);
            log::debug!("node handles {}", event.summary());
            node.handle(event, Instant::now());
        }
    }
}
