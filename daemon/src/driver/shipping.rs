//! The copies of shipped files on this node. Each has a thread, which does all of its I/O.
//!
//! A copy belongs to the node and not to its run's state, because it outlasts a restart, and because
//! the tasks of a farm use it from runs of their own.

use std::borrow::Cow;
use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, mpsc};
use std::thread;

use mca::Environment;
use pfexec::Session;
use prm::plm::container;
use protocol::shipping::{Offer, REPORT_INTERVAL, ShipDown, ShipUp, block_cost};
use protocol::{App, Common, DaemonId, Directory, RunId, RunUp};
use rmaps::RangeSet;
use ship::{Error, Relocation, ResultReader, Unpacker, WORK};

use crate::node::RunEvents;

pub(super) struct Copies {
    /// The daemon's own session. If the daemon ends first, it removes the copies without results.
    session: Session,
    all: RefCell<HashMap<RunId, Handle>>,
}

struct Handle {
    /// The head's window bounds the blocks in it.
    messages: mpsc::Sender<ShipDown>,
    shared: Arc<Shared>,
}

/// What a handle shares with its thread.
struct Shared {
    offer: Arc<Offer>,
    /// The blocks that the cache lacks, once that is known.
    wanted: OnceLock<RangeSet>,
    /// Set once the copy is complete.
    path: OnceLock<PathBuf>,
    /// The run has ended, or the daemon is ending.
    is_dropped: AtomicBool,
}

impl Handle {
    /// Blocks that are for other nodes are dropped here. They would pile up while the thread unpacks
    /// from the cache.
    fn pass_on(&self, message: ShipDown) {
        let is_wanted = |block| self.shared.wanted.get().is_some_and(|it| it.contains(block));
        if !matches!(message, ShipDown::Block(block, _) if !is_wanted(block)) {
            _ = self.messages.send(message);
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.shared.is_dropped.store(true, Relaxed);
    }
}

impl Copies {
    pub fn new(session: Session) -> Self {
        Self { session, all: RefCell::default() }
    }

    /// `daemon` is this node's own id.
    pub fn handle(&self, daemon: DaemonId, message: ShipDown, events: &RunEvents) {
        let mut all = self.all.borrow_mut();
        let ShipDown::Offer(offer) = message else {
            return all.get(&events.1).into_iter().for_each(|it| it.pass_on(message.clone()));
        };
        if !offer.daemons.contains(daemon.0) {
            return;
        }
        let (sender, messages) = mpsc::channel();
        let shared = Arc::new(Shared {
            offer,
            wanted: OnceLock::new(),
            path: OnceLock::new(),
            is_dropped: false.into(),
        });
        all.insert(events.1, Handle { messages: sender, shared: shared.clone() });
        let (worker, session) =
            (Worker { shared, messages, events: events.clone() }, self.session.clone());
        if let Err(error) = thread::Builder::new().spawn(move || worker.run(&session, daemon)) {
            let error = Error::Unwritable("this host".into(), format!("no thread starts: {error}"));
            events.report(RunUp::Ship(ShipUp::Failed(error)));
        }
    }

    /// The run has closed for good, so none of its processes is left.
    pub fn forget(&self, run: RunId) {
        if let Some(handle) = self.all.borrow_mut().remove(&run) {
            _ = handle.messages.send(ShipDown::Check);
        }
    }

    /// The copy that a job's ranks use.
    pub fn find(&self, common: &Common) -> Shipped {
        Shipped(common.relocation.as_ref().and_then(|relocation| {
            let all = self.all.borrow();
            let handle =
                all.values().find(|it| it.shared.offer.relocation.name == relocation.name)?;
            Some((relocation.clone(), handle.shared.path.get()?.clone()))
        }))
    }
}

/// Leads a job to its copy. If the job has none, it changes nothing.
#[derive(Clone)]
pub(super) struct Shipped(Option<(Arc<Relocation>, PathBuf)>);

impl Shipped {
    pub fn app<'a>(&self, app: &'a App) -> Cow<'a, App> {
        let Some((relocation, copy)) = &self.0 else { return Cow::Borrowed(app) };
        let mut app = app.clone();
        if let Some(program) = app.command.first_mut()
            && let Some(moved) = relocation.path(copy, program.as_ref())
        {
            *program = moved.into();
        }
        app.search = app.search.map(|list| relocation.list(copy, &list));
        let moved = match &app.directory {
            Directory::Required(path) => relocation.path(copy, path.as_ref()),
            _ => relocation.starts_in_copy.then(|| copy.join(WORK)),
        };
        app.directory = moved.map_or(app.directory, |path| Directory::Required(path.into()));
        Cow::Owned(app)
    }

    pub fn change_variables(&self, variables: &mut Environment) {
        if let Some((relocation, copy)) = &self.0 {
            relocation.change_variables(copy, variables);
        }
    }
}

struct Worker {
    shared: Arc<Shared>,
    messages: mpsc::Receiver<ShipDown>,
    events: RunEvents,
}

impl Worker {
    fn send(&self, message: ShipUp) {
        self.events.report(RunUp::Ship(message));
    }

    fn run(self, session: &Session, daemon: DaemonId) {
        let Offer { listing, relocation, storage, collects, .. } = &*self.shared.offer;
        if relocation.starts_in_copy && !collects && container::is_inside() {
            return self.send(ShipUp::Failed(Error::InContainer));
        }
        let what = (listing.clone(), relocation.clone());
        let mut unpacker = match Unpacker::new(what, storage, session, daemon.0) {
            Ok(unpacker) => unpacker,
            Err(error) => return self.send(ShipUp::Failed(error)),
        };
        match self.unpack(&mut unpacker) {
            Ok(true) => self.serve_results(&unpacker),
            outcome => {
                unpacker.copy.remove();
                outcome.err().into_iter().for_each(|error| self.send(ShipUp::Failed(error)));
            }
        }
    }

    /// Returns false if the run has ended before the copy was complete.
    fn unpack(&self, unpacker: &mut Unpacker) -> Result<bool, Error> {
        let listing = &self.shared.offer.listing;
        let blocks = 0..listing.blocks.len() as u32;
        let wanted = blocks.clone().filter(|&block| unpacker.is_missing[block as usize]);
        self.send(ShipUp::Wants(self.shared.wanted.get_or_init(|| wanted.collect()).clone()));
        let block_in = |message| match message {
            ShipDown::Block(_, bytes) => Some(bytes),
            _ => None,
        };
        let mut unreported = 0;
        for block in blocks {
            let is_missing = unpacker.is_missing[block as usize];
            let sent = is_missing.then(|| self.messages.iter().find_map(block_in)).flatten();
            if self.shared.is_dropped.load(Relaxed) {
                return Ok(false);
            }
            unpacker.unpack(block as usize, sent.as_deref())?;
            unreported += block_cost(listing, block);
            if unreported >= REPORT_INTERVAL {
                unreported = 0;
                self.send(ShipUp::Reached(block + 1));
            }
        }
        unpacker.finish()?;
        let copy = self.shared.path.get_or_init(|| unpacker.copy.0.clone());
        let doubt = if container::is_inside() {
            ", if the container shares that with its host"
        } else {
            ""
        };
        self.send(ShipUp::Ready(format!("{}{doubt}", copy.join(WORK).display())));
        Ok(true)
    }

    /// If the daemon ends meanwhile, ranks may still run. So the copy is then left to the session.
    fn serve_results(&self, Unpacker { copy, .. }: &Unpacker) {
        let mut reader = None;
        for message in &self.messages {
            match message {
                ShipDown::Check if copy.remove_unless_written() => self.send(ShipUp::Kept),
                ShipDown::Check => return self.send(ShipUp::Removed),
                ShipDown::Fetch => {
                    let piece = reader.get_or_insert_with(|| ResultReader::new(copy)).read();
                    self.send(piece.map_or_else(ShipUp::Failed, ShipUp::Piece));
                }
                ShipDown::Remove => {
                    copy.remove();
                    return self.send(ShipUp::Removed);
                }
                ShipDown::Offer(_) | ShipDown::Block(..) => {}
            }
        }
    }
}
