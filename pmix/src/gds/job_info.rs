//! What a PMIx client learns about its job when it connects.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use rmaps::{Layout, NodeId, Rank, Seat};

use crate::Config;
use crate::bfrops::{Info, Packer, Value};

/// A job as one node's server needs to know it.
#[derive(Debug)]
pub struct JobInfo {
    pub config: Config,
    pub namespace: String,
    pub layout: Arc<Layout>,
    /// The name of each node.
    pub hosts: Arc<[String]>,
    pub apps: Vec<App>,
    /// The node that this server is on.
    pub node: NodeId,
    pub session: PathBuf,
    /// By local rank. An unbound rank has none.
    pub localities: Vec<Option<Locality>>,
}

#[derive(Debug)]
pub struct Locality {
    /// The kernel's numbers.
    pub cpus: String,
    /// The cores, caches and so on that they are in.
    pub objects: String,
}

#[derive(Debug)]
pub struct App {
    pub command: Vec<OsString>,
    pub directory: PathBuf,
}

impl JobInfo {
    /// The reply to a client's first request. It is the same for all ranks of a node.
    pub(crate) fn pack(&self) -> Vec<u8> {
        let seats: Vec<Seat> = match self.layout.size() <= self.config.described_ranks {
            true => self.layout.seats().collect(),
            false => self.layout.seats_on(self.node).collect(),
        };
        let mut nodes = BTreeMap::<NodeId, Vec<Rank>>::new();
        let leaders: Vec<u32> = self.layout.apps().map(|ranks| ranks.start).collect();
        let mut ranks = Vec::new();
        for seat in seats {
            let neighbours = nodes.entry(seat.node).or_default();
            ranks.push(self.rank_blob(seat, leaders[seat.app.index()], neighbours.len() as u16));
            neighbours.push(seat.rank);
        }
        let nodes: Vec<_> =
            nodes.iter().map(|(&node, ranks)| self.node_array(node, ranks)).collect();

        let mut reply = Packer::default();
        reply.one().string(self.namespace.as_bytes());
        reply
            .key_values(&self.job_keys())
            .key_values(&nodes)
            .key_values(&self.app_arrays())
            .key_values(&ranks);
        reply.0
    }

    /// What any server can tell about any rank.
    pub(crate) fn place(&self, seat: Seat) -> [Info<'_>; 3] {
        [
            (b"pmix.appnum", Value::Uint32(seat.app.0)),
            (b"pmix.nodeid", Value::Uint32(seat.node.0)),
            (b"pmix.hname", self.host(seat.node)),
        ]
    }

    fn host(&self, node: NodeId) -> Value<'_> {
        Value::String(self.hosts[node.index()].as_bytes().into())
    }

    fn job_keys(&self) -> Vec<Info<'_>> {
        let size = || Value::Uint32(self.layout.size());
        let session = self.session.as_os_str().as_bytes();
        vec![
            (b"pmix.jobid", Value::String(self.namespace.as_bytes().into())),
            (b"pmix.job.size", size()),
            (b"pmix.univ.size", size()),
            (b"pmix.max.size", size()),
            (b"pmix.job.napps", Value::Uint32(self.apps.len() as u32)),
            (b"pmix.num.nodes", Value::Uint32(self.hosts.len() as u32)),
            (b"pmix.tmpdir", Value::String(session.into())),
            (b"pmix.nsdir", Value::String(session.into())),
            (b"pmix.tdir.rmclean", Value::Bool(true)),
        ]
    }

    fn node_array(&self, node: NodeId, ranks: &[Rank]) -> Info<'_> {
        let peers: Vec<_> = ranks.iter().map(Rank::to_string).collect();
        let infos: Vec<Info<'_>> = vec![
            (b"pmix.hname", self.host(node)),
            (b"pmix.nodeid", Value::Uint32(node.0)),
            (b"pmix.lpeers", Value::String(peers.join(",").into_bytes().into())),
            (b"pmix.local.size", Value::Uint32(ranks.len() as u32)),
            (b"pmix.node.size", Value::Uint32(ranks.len() as u32)),
            (b"pmix.lldr", Value::Rank(ranks[0].0)),
        ];
        (b"pmix.node.arr", Value::Infos(infos))
    }

    fn app_arrays(&self) -> Vec<Info<'_>> {
        let mut arrays: Vec<Info<'_>> = Vec::new();
        for ((number, app), ranks) in (0..).zip(&self.apps).zip(self.layout.apps()) {
            let infos: Vec<Info<'_>> = vec![
                (b"pmix.appnum", Value::Uint32(number)),
                (b"pmix.app.size", Value::Uint32(ranks.len() as u32)),
                (b"pmix.aldr", Value::Rank(ranks.start)),
                (b"pmix.wdir", Value::String(app.directory.as_os_str().as_bytes().into())),
                (
                    b"pmix.app.argv",
                    Value::String(app.command.join(" ".as_ref()).into_encoded_bytes().into()),
                ),
            ];
            arrays.push((b"pmix.app.arr", Value::Infos(infos)));
        }
        arrays
    }

    fn rank_blob(&self, seat: Seat, app_leader: u32, local_rank: u16) -> Info<'_> {
        let mut blob = Packer::default();
        blob.one().unsigned(seat.rank.0).key_values(&self.place(seat)).key_values(&[
            (b"pmix.rank", Value::Rank(seat.rank.0)),
            (b"pmix.grank", Value::Rank(seat.rank.0)),
            (b"pmix.apprank", Value::Rank(seat.rank.0 - app_leader)),
            (b"pmix.lrank", Value::Uint16(local_rank)),
            (b"pmix.nrank", Value::Uint16(local_rank)),
        ]);
        if seat.node == self.node
            && let Some(Some(Locality { cpus, objects })) =
                self.localities.get(usize::from(local_rank))
        {
            blob.key_values(&[
                (b"pmix.cpuset", Value::String(cpus.as_bytes().into())),
                (b"pmix.locstr", Value::String(objects.as_bytes().into())),
            ]);
        }
        (b"pmix.pblob", Value::Bytes(blob.0.into()))
    }
}
