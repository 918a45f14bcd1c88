//! Tools: programs on libpmix that are not ranks. They connect to query or control jobs.

use std::collections::BTreeMap;
use std::net::SocketAddrV4;

use bytes::Bytes;
use rmaps::{DaemonId, JobId, Proc, RangeSet, Rank};

use super::job::{PMIX_VERSION, SERVERS, uri};
use super::outbox::Peer;
use super::{Client, Server};
use crate::bfrops::{Format, WireProc};
use crate::{Status, ptl};

/// The namespace of tools that have none of their own.
const TOOLS: &str = "prun-tools";

/// The name and the text of the file by which `PMIx_tool_init` finds the server of a process.
pub fn rendezvous(
    host: &str,
    pid: u32,
    daemon: DaemonId,
    address: SocketAddrV4,
) -> (String, String) {
    let host = host.split('.').next().unwrap_or_default();
    (
        format!("pmix.{host}.tool.{pid}"),
        format!("{}\n{PMIX_VERSION}\n{pid}\n", uri(daemon, address)),
    )
}

impl Server {
    /// The ranks that a tool has named, by job.
    pub(super) fn resolve_all(
        &self,
        procs: &[WireProc],
    ) -> Result<BTreeMap<JobId, RangeSet>, Status> {
        let mut ranges = BTreeMap::<_, Vec<_>>::new();
        for (namespace, rank) in procs {
            for (job, ranks) in self.resolve(namespace, *rank)? {
                ranges.entry(job).or_default().extend(ranks.ranges());
            }
        }
        Ok(ranges.into_iter().map(|(job, ranges)| (job, RangeSet::from_iter(ranges))).collect())
    }

    pub(super) fn admit_tool(
        &mut self,
        client: Client,
        hello: &ptl::Hello<'_>,
    ) -> Result<(Peer, Bytes), Status> {
        let format = Format::named(hello.format)
            .filter(|_| !hello.is_described)
            .ok_or(Status::NotSupported)?;
        let daemon = self.jobs.values().next().ok_or(Status::NotFound)?.info.here.0;
        self.tools_admitted += 1;
        let proc = Proc { job: JobId::TOOLS, rank: Rank(self.tools_admitted) };
        let namespace = hello
            .name
            .map_or(TOOLS.into(), |(namespace, _)| String::from_utf8_lossy(namespace).into_owned());
        self.tools.insert(client, namespace);
        let given = hello.name.is_none().then_some((TOOLS, proc.rank.0));
        Ok((
            Peer { client, proc, format, version: hello.version },
            ptl::tool_reply(given, (SERVERS, daemon.0)),
        ))
    }
}
