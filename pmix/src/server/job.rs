//! One job on one node: the state that the protocols share, and how its ranks find the server.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ffi::OsString;
use std::net::SocketAddrV4;
use std::time::Instant;

use bytes::Bytes;
use rmaps::{DaemonId, Proc, Rank};

use super::holding::Holding;
use super::outbox::{Asker, Call, PmiCall};
use super::{Client, Stage};
use crate::bfrops::Format;
use crate::fence::Record;
use crate::gds::Store;
use crate::{JobInfo, Wanted, pmi};

/// The release whose behaviour the server follows. Clients adapt to it.
pub(super) const PMIX_VERSION: &str = "4.2.2";
/// The namespace of the servers.
pub(super) const SERVERS: &str = "prun";

#[derive(Debug)]
pub(super) struct Job {
    pub info: JobInfo,
    /// Built when the first client asks, so that other programs do not pay for it.
    packed_infos: HashMap<Format, Bytes>,
    /// The stage of each rank of this node.
    pub stages: BTreeMap<Rank, Stage>,
    pub ended: BTreeSet<Rank>,
    /// Ranks of any node that have failed, while the job goes on.
    pub lost: BTreeSet<Rank>,
    pub store: Store,
    /// The requests that wait for each rank's data, each with what it needs.
    pub askers: HashMap<Rank, Vec<(Asker, Wanted)>>,
    pub pmi: PmiSpace,
    /// Commits whose replies are held back, and until when.
    pub held: Option<(Vec<Call>, Instant)>,
    /// The clients that have been sent the data of all their neighbours.
    pub sent_neighbours: HashSet<Client>,
    /// While the ranks are to wait for a debugger.
    pub holding: Option<Holding>,
}

#[derive(Debug, Default)]
pub(super) struct PmiSpace {
    pub is_used: bool,
    pub values: HashMap<Bytes, Bytes>,
    /// What was put here since the last barrier.
    pub puts: Vec<Record>,
    /// PMI-2's values for this node alone, and who waits for one.
    pub attributes: HashMap<Bytes, Bytes>,
    pub waiting: Vec<(Bytes, PmiCall)>,
}

impl Job {
    pub fn new(info: JobInfo) -> Self {
        let values = info.origin.iter().flat_map(|origin| origin.preput.iter().cloned()).collect();
        Self {
            stages: info.local_seats().map(|location| (location.rank, Stage::Started)).collect(),
            holding: info.here.1.and_then(|_| Holding::new(info.hold.clone())),
            info,
            packed_infos: HashMap::new(),
            ended: BTreeSet::new(),
            lost: BTreeSet::new(),
            store: Store::default(),
            askers: HashMap::new(),
            held: None,
            sent_neighbours: HashSet::new(),
            pmi: PmiSpace { values, ..PmiSpace::default() },
        }
    }

    pub fn proc(&self, rank: Rank) -> Proc {
        Proc { job: self.info.id, rank }
    }

    pub fn packed_info(&mut self, format: Format) -> Bytes {
        self.packed_infos.entry(format).or_insert_with(|| self.info.pack(format)).clone()
    }
}

impl JobInfo {
    /// How all ranks of the node find the server. Without an `address` there is only PMI.
    pub fn shared_variables(&self, address: Option<SocketAddrV4>) -> Vec<(&'static str, OsString)> {
        let mut variables = vec![
            ("PMI_SIZE", self.layout.size().to_string().into()),
            ("PMI_FD", pmi::DESCRIPTOR.to_string().into()),
            ("PMIX_NAMESPACE", self.namespace.clone().into()),
            ("PMIX_VERSION", PMIX_VERSION.into()),
            ("PMIX_SECURITY_MODE", self.config.security.clone().into()),
            ("PMIX_GDS_MODULE", self.config.store.clone().into()),
            ("PMIX_BFROP_BUFFER_TYPE", "PMIX_BFROP_BUFFER_NON_DESC".into()),
            ("PMIX_SERVER_TMPDIR", self.session.clone().into()),
        ];
        variables.extend(
            self.here.1.map(|node| ("PMIX_HOSTNAME", self.hosts[node.index()].clone().into())),
        );
        variables.extend(self.origin.as_ref().map(|_| ("PMI_SPAWNED", "1".into())));
        // A client takes the newest suffix that it knows, and that format.
        for format in &self.config.formats {
            let name = if *format == Format::V3 { "PMIX_SERVER_URI3" } else { "PMIX_SERVER_URI41" };
            variables.extend(address.map(|address| (name, uri(self.here.0, address).into())));
        }
        variables
    }

    pub fn own_variables(rank: Rank) -> [(&'static str, OsString); 2] {
        ["PMI_RANK", "PMIX_RANK"].map(|name| (name, rank.to_string().into()))
    }
}

pub(super) fn uri(daemon: DaemonId, address: SocketAddrV4) -> String {
    format!("{SERVERS}.{daemon};tcp4://{address}")
}
