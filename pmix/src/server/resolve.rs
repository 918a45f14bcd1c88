//! `PMIx_Resolve_nodes` and `PMIx_Resolve_peers`, which MPICH calls in `MPI_Init`.
//!
//! The ranks of a large job are not told of other nodes at their start, so they ask here. libpmix
//! 4.2 does that with a get, and newer releases with requests of their own.

use rmaps::NodeId;

use super::Server;
use super::outbox::{Call, about};
use crate::bfrops::{Data, code};
use crate::request::EVERY_RANK;
use crate::{JobInfo, Status};

/// The keys that libpmix 4.2 gets for these calls.
pub(super) const KEYS: [&[u8]; 2] = [b"pmix.nlist", b"pmix.lpeers"];

impl Server {
    pub(super) fn resolve_nodes(&mut self, call: Call, namespace: &[u8]) -> Result<(), Status> {
        let list = self.job_to_resolve(namespace)?.hosts.join(",");
        self.outbox.reply(call, |reply| reply.status(Status::Success).text(&list));
        Ok(())
    }

    pub(super) fn resolve_peers(
        &mut self,
        call: Call,
        host: &[u8],
        namespace: &[u8],
    ) -> Result<(), Status> {
        let job = self.job_to_resolve(namespace)?;
        let node = job.hosts.iter().position(|name| name.as_bytes() == host);
        let locations = job.layout.locations_on(NodeId(node.ok_or(Status::NotSupported)? as u32));
        let peers =
            Vec::from_iter(locations.map(|location| Data::proc(&job.namespace, location.rank.0)));
        self.outbox.reply(call, |reply| reply.status(Status::Success).array(code::PROC, &peers));
        Ok(())
    }

    /// Answers a get for one of [`KEYS`] with all nodes, so that the client needs to ask only once.
    pub(super) fn get_nodes(&mut self, call: Call, namespace: &[u8]) -> Result<(), Status> {
        let job = &self.job_named(namespace)?.info;
        let (namespace, keys) = (job.namespace.clone(), job.node_keys());
        self.outbox.reply(call, |reply| {
            about(reply.status(Status::Success), &namespace, EVERY_RANK, &keys, &[])
        });
        Ok(())
    }

    /// After "not supported", libpmix answers from what it has. That suits a question about all jobs.
    fn job_to_resolve(&self, namespace: &[u8]) -> Result<&JobInfo, Status> {
        self.job_named(namespace).map(|job| &job.info).map_err(|_| Status::NotSupported)
    }
}
