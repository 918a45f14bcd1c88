//! What a PMIx client learns about a job: of the whole, of each program, node and rank.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use rmaps::{DaemonId, JobId, Layout, NodeId, NodeRanks, Rank, RankLocation};
use serde::{Deserialize, Serialize};

use crate::bfrops::{Data, Format, Info, Packer, Value, code, info};
use crate::hold::POINT_KEY;
use crate::{Config, Hold, pmi};

/// A job as one node's server needs to know it, whether or not it has ranks there.
#[derive(Debug)]
pub struct JobInfo {
    pub id: JobId,
    pub config: Config,
    pub namespace: String,
    pub layout: Arc<Layout>,
    pub node_ranks: NodeRanks,
    /// How many ranks the run has room for.
    pub universe: u32,
    /// The name and the daemon of each node.
    pub hosts: Arc<[String]>,
    pub daemons: Arc<[DaemonId]>,
    pub apps: Vec<App>,
    pub origin: Option<Origin>,
    /// The daemon of this server, and its node in the job.
    pub here: (DaemonId, Option<NodeId>),
    /// What this node calls itself, which may differ from its name in `hosts`.
    pub own_hostname: Option<String>,
    pub session: PathBuf,
    /// By local rank. An unbound rank has none.
    pub localities: Vec<Option<Locality>>,
    /// For instant-on. They are known once the job starts.
    pub endpoints: Option<Arc<pnet::Endpoints>>,
    /// The server may change its replies to speed up Open MPI's start.
    pub is_tuned: bool,
    /// The node has more ranks than cores.
    pub is_crowded: bool,
    /// The names of the sensors that ranks may ask for.
    pub sensors: Vec<String>,
    pub hold: Option<Hold>,
}

#[derive(Debug)]
pub struct App {
    pub command: Vec<OsString>,
    pub directory: PathBuf,
    pub process_set: Option<String>,
}

/// Where a spawned job came from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub parent: (String, Rank),
    pub preput: Vec<(Bytes, Bytes)>,
}

#[derive(Debug)]
pub struct Locality {
    /// The rank's CPUs, as the kernel numbers them.
    pub cpus: String,
    /// The cores, caches and so on that they are in.
    pub objects: String,
}

impl JobInfo {
    pub(crate) fn local_seats(&self) -> impl Iterator<Item = RankLocation> {
        self.here.1.into_iter().flat_map(|node| self.layout.locations_on(node))
    }

    /// The reply to a client's first request. It is the same for all ranks of a node.
    pub(crate) fn pack(&self, format: Format) -> Bytes {
        let (whole, ranks) = self.describe();
        let blob = |(rank, keys): (Rank, Vec<Info>)| {
            let bytes = Packer::new(format).number(code::RANK, rank.0).key_values(&keys).finish();
            info("pmix.pblob", Value { code: code::BYTE_OBJECT, data: Data::Bytes(bytes) })
        };
        let ranks = Vec::from_iter(ranks.into_iter().map(blob));
        Packer::new(format).text(&self.namespace).key_values(&whole).key_values(&ranks).finish()
    }

    /// The keys of the job as a whole, and those of each rank that a client is told of up front.
    pub(crate) fn describe(&self) -> (Vec<Info>, Vec<(Rank, Vec<Info>)>) {
        let is_small = self.layout.size() <= self.config.described_ranks;
        let locations: Vec<RankLocation> =
            if is_small { self.layout.locations().collect() } else { self.local_seats().collect() };
        let leaders: Vec<u32> = self.layout.apps().map(|ranks| ranks.start).collect();
        let (mut nodes, mut ranks) = (BTreeMap::<NodeId, Vec<Rank>>::new(), Vec::new());
        for location in locations {
            let neighbours = nodes.entry(location.node).or_default();
            ranks.push((
                location.rank,
                self.rank_keys(location, leaders[location.app.index()], neighbours.len()),
            ));
            neighbours.push(location.rank);
        }
        let mut whole = self.job_keys();
        if is_small {
            let sets = nodes.values().map(|ranks| ranks.iter().map(|rank| rank.0).collect());
            whole.push(info("pmix.nlist", Value::text(self.hosts.join(","))));
            whole.push(info("pmix.nmap", Value::text(self.config.maps.nodes(&self.hosts))));
            whole.push(info("pmix.pmap", Value::text(self.config.maps.ranks(sets))));
        }
        whole.extend(nodes.iter().map(|(&node, ranks)| self.node_array(node, ranks)));
        whole.extend(self.app_arrays());
        (whole, ranks)
    }

    /// The list of all nodes, and the keys of each.
    pub(crate) fn node_keys(&self) -> Vec<Info> {
        let mut nodes = BTreeMap::<NodeId, Vec<Rank>>::new();
        for (node, ranks) in self.layout.runs() {
            nodes.entry(node).or_default().extend(ranks.map(Rank));
        }
        let arrays = nodes.iter().map(|(&node, ranks)| self.node_array(node, ranks));
        arrays.chain([info("pmix.nlist", Value::text(self.hosts.join(",")))]).collect()
    }

    /// The directory of one rank of this node. Open MPI would choose the same.
    pub(crate) fn directory_of(&self, rank: Rank) -> PathBuf {
        self.session.join(rank.to_string())
    }

    /// What any server can tell about any rank.
    pub(crate) fn place(&self, location: RankLocation) -> Vec<Info> {
        let mut keys = vec![
            info("pmix.appnum", Value::count(location.app.index())),
            info("pmix.nodeid", Value::count(location.node.index())),
            info("pmix.hname", Value::text(&self.hosts[location.node.index()])),
        ];
        if let Some(address) = self.endpoints.as_ref().and_then(|all| all.of(location.rank)) {
            let endpoint = [format!("tcp://{}", address.ip()), "tcp".into(), address.to_string()]
                .map(Data::text);
            keys.push(info(
                "pmix.fab.endpt",
                Value::array(code::ENDPOINT, [Data::Several(endpoint.into())]),
            ));
        }
        keys
    }

    fn job_keys(&self) -> Vec<Info> {
        let session = || Value::text(self.session.as_os_str().as_bytes());
        let mut keys = vec![
            info("pmix.jobid", Value::text(&self.namespace)),
            info("pmix.job.size", Value::count(self.layout.size() as usize)),
            info("pmix.univ.size", Value::count(self.universe as usize)),
            info("pmix.max.size", Value::count(self.universe as usize)),
            info("pmix.job.napps", Value::count(self.apps.len())),
            info("pmix.num.nodes", Value::count(self.hosts.len())),
            info("pmix.offset", Value::number(code::RANK, 0)),
            info("pmix.tmpdir", session()),
            info("pmix.nsdir", session()),
            info("pmix.tdir.rmclean", Value::number(code::BOOL, true)),
            info("pmix.mapby", Value::text(&self.config.map_by)),
        ];
        keys.extend(
            pmi::process_mapping(&self.layout).map(|it| info("pmix.anlmap", Value::text(it))),
        );
        if let Some(Hold::App(point)) = &self.hold {
            keys.push(info("pmix.dbg.notify", Value::number(code::BOOL, true)));
            keys.extend(point.as_ref().map(|name| info(POINT_KEY, Value::text(name))));
        }
        if let Some(Origin { parent: (namespace, rank), .. }) = &self.origin {
            keys.push(info("pmix.spawned", Value::number(code::BOOL, true)));
            keys.push(info("pmix.parent", Value::proc(namespace, rank.0)));
        }
        keys
    }

    fn node_array(&self, node: NodeId, ranks: &[Rank]) -> Info {
        let peers = Vec::from_iter(ranks.iter().map(Rank::to_string)).join(",");
        let name = &self.hosts[node.index()];
        let mut keys = vec![
            info("pmix.hname", Value::text(name)),
            info("pmix.nodeid", Value::count(node.index())),
            info("pmix.lpeers", Value::text(peers)),
            info("pmix.local.size", Value::count(ranks.len())),
            info("pmix.node.size", Value::count(ranks.len())),
            info("pmix.lldr", Value::number(code::RANK, ranks[0].0)),
        ];
        if Some(node) == self.here.1 {
            let procs = ranks.iter().map(|rank| Data::proc(&self.namespace, rank.0));
            keys.push(info("pmix.lprocs", Value::array(code::PROC, procs)));
            // libpmix finds nodes by their aliases too, so none may be another node's name.
            let alias = self.own_hostname.iter().filter(|it| !self.hosts.contains(it));
            let names = Vec::from_iter([name].into_iter().chain(alias).map(String::as_str));
            keys.push(info("pmix.alias", Value::text(names.join(","))));
        }
        info("pmix.node.arr", Value::infos(keys))
    }

    fn app_arrays(&self) -> impl Iterator<Item = Info> {
        self.apps.iter().zip(self.layout.apps()).enumerate().map(move |(number, (app, ranks))| {
            let keys = [
                info("pmix.appnum", Value::count(number)),
                info("pmix.app.size", Value::count(ranks.len())),
                info("pmix.aldr", Value::number(code::RANK, ranks.start)),
                info("pmix.wdir", Value::text(app.directory.as_os_str().as_bytes())),
                info("pmix.app.argv", Value::text(app.command.join(" ".as_ref()).as_bytes())),
            ];
            let set = app.process_set.as_ref().map(|name| info("pmix.pset.nm", Value::text(name)));
            info("pmix.app.arr", Value::infos(keys.into_iter().chain(set)))
        })
    }

    fn rank_keys(&self, location: RankLocation, app_leader: u32, local_rank: usize) -> Vec<Info> {
        let node_rank = self.node_ranks.first(location.node) + local_rank;
        let mut keys = self.place(location);
        keys.extend([
            info("pmix.rank", Value::number(code::RANK, location.rank.0)),
            info("pmix.grank", Value::number(code::RANK, location.rank.0)),
            info("pmix.apprank", Value::number(code::RANK, location.rank.0 - app_leader)),
            info("pmix.lrank", Value::number(code::UINT16, local_rank as u16)),
            info("pmix.nrank", Value::number(code::UINT16, node_rank as u16)),
        ]);
        if Some(location.node) == self.here.1 {
            keys.extend([
                info(
                    "pmix.pdir",
                    Value::text(self.directory_of(location.rank).as_os_str().as_bytes()),
                ),
                // prun never restarts a rank.
                info("pmix.reinc", Value::count(0)),
            ]);
        }
        if let Some(Some(Locality { cpus, objects })) =
            self.localities.get(local_rank).filter(|_| Some(location.node) == self.here.1)
        {
            keys.extend([
                info("pmix.cpuset", Value::text(cpus)),
                info("pmix.locstr", Value::text(objects)),
            ]);
        }
        keys
    }
}
