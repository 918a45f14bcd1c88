//! The client's part in shipping. One thread reads the originals and writes the collected results.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::sync::Arc;

use protocol::DaemonId;
use protocol::shipping::{ShipReply, ShipRequest};
use ship::{Collector, Error, Piece, Sender, Shipment};

use super::progress::Progress;
use crate::ui::console::stdio::LazyThread;

type Reply = Arc<dyn Fn(ShipReply) + Send + Sync>;

pub struct Shipper {
    /// The head bounds the requests: reads by its window, and results by the nodes that it fetches from.
    thread: LazyThread<ShipRequest>,
    progress: Option<Progress>,
    reply: Reply,
}

impl Shipper {
    pub fn new(shipment: Shipment, is_quiet: bool, reply: Reply) -> Self {
        let own_reply = reply.clone();
        let thread = LazyThread::new(move |requests| {
            let mut files = Files {
                shipment,
                reply: own_reply,
                sender: None,
                collectors: HashMap::new(),
                has_warned_of_names: false,
            };
            requests.into_iter().for_each(|request| files.serve(request));
        });
        Self { thread, progress: (!is_quiet).then(Progress::default), reply }
    }

    pub fn act(&mut self, request: ShipRequest) {
        match request {
            ShipRequest::Progress(bytes) => return self.show(bytes),
            ShipRequest::Scan => self.show(Some((0, 0))),
            _ => {}
        }
        if let Err(error) = self.thread.send(request) {
            (self.reply)(ShipReply::Failed(Error::Unreadable("files".into(), error.to_string())));
        }
    }

    fn show(&mut self, bytes: Option<(u64, u64)>) {
        self.progress.iter_mut().for_each(|progress| progress.show_bytes(bytes));
    }
}

struct Files {
    shipment: Shipment,
    reply: Reply,
    sender: Option<Sender>,
    collectors: HashMap<DaemonId, Collector>,
    has_warned_of_names: bool,
}

impl Files {
    fn serve(&mut self, request: ShipRequest) {
        let reply = match (request, &self.sender) {
            (ShipRequest::Scan, _) => self.scan(),
            (ShipRequest::Read(block), Some(sender)) => {
                sender.read(block).map(|bytes| ShipReply::Block(block, bytes))
            }
            (ShipRequest::Store(daemon, host, piece), _) => {
                Ok(ShipReply::Stored(daemon, self.store(daemon, &host, piece)))
            }
            _ => return,
        };
        (self.reply)(reply.unwrap_or_else(ShipReply::Failed));
    }

    /// The folder for the results is made now, so that a bad one is known before the job runs.
    fn scan(&mut self) -> Result<ShipReply, Error> {
        if let Some(path) = &self.shipment.destination {
            let access = nix::unistd::AccessFlags::W_OK | nix::unistd::AccessFlags::X_OK;
            fs::create_dir_all(path)
                .and_then(|()| Ok(nix::unistd::access(path, access)?))
                .map_err(Error::at(Error::NoDestination, path))?;
        }
        let sender = self.sender.insert(Sender::new(&self.shipment)?);
        sender.notice.take().into_iter().for_each(|it| (self.reply)(ShipReply::Notice(it)));
        Ok(ShipReply::Scanned(sender.listing.clone()))
    }

    /// Tells whether it was the daemon's last piece.
    fn store(&mut self, daemon: DaemonId, host: &str, piece: Piece) -> Result<bool, Error> {
        let destination = self.shipment.destination.as_ref().ok_or(Error::NothingToCollect)?;
        let collector = match self.collectors.entry(daemon) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Collector::new(destination, host)?),
        };
        let is_last = piece.is_last();
        let written = collector.write(piece);
        if let Some(notice) = collector.notice.take().filter(|_| !self.has_warned_of_names) {
            self.has_warned_of_names = true;
            (self.reply)(ShipReply::Notice(notice));
        }
        if is_last || written.is_err() {
            self.collectors.remove(&daemon);
        }
        written.map(|()| is_last)
    }
}
