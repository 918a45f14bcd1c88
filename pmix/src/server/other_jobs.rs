//! Requests about a job that this node has not been told of.
//!
//! The plan of a spawned job goes only to the nodes that it concerns. Any other node asks the head for
//! it when a rank first names it.

use std::time::Instant;

use bytes::Bytes;

use super::Server;
use super::outbox::Call;
use crate::Report;
use crate::request::Request;

#[derive(Debug)]
pub(super) struct Deferred {
    pub call: Call,
    pub request: Request,
    /// The namespaces that the head was asked about. The request waits for the last one.
    pub asked: Vec<Bytes>,
}

impl Server {
    /// A namespace in the request that may be a job of this run, and is not among those `asked` about.
    pub(super) fn unknown_namespace(&self, request: &Request, asked: &[Bytes]) -> Option<Bytes> {
        let mut namespaces = match request {
            Request::Collective(_, procs, _) | Request::JobControl(procs, _) => {
                procs.iter().map(|(namespace, _)| namespace).collect()
            }
            Request::Get { target: (namespace, _), .. }
            | Request::Refresh((namespace, _))
            | Request::ResolveNodes { namespace }
            | Request::ResolvePeers { namespace, .. } => vec![namespace],
            _ => return None,
        }
        .into_iter();
        // All of prun's namespaces have an @ before the job's number.
        let is_unknown = |it: &&Bytes| it.contains(&b'@') && self.job_named(it).is_err();
        namespaces
            .find(|it| is_unknown(it) && !self.groups.contains_key(*it) && !asked.contains(it))
            .cloned()
    }

    pub(super) fn wait_for_job(&mut self, deferred: Deferred) {
        let namespace = deferred.asked.last();
        if self.deferred.iter().all(|it| it.asked.last() != namespace) {
            self.outbox.report(Report::UnknownJob(namespace.cloned().unwrap_or_default()));
        }
        self.deferred.push(deferred);
    }

    pub(super) fn resume_deferred(&mut self, namespace: &Bytes, now: Instant) {
        let resumed = self.deferred.extract_if(.., |it| it.asked.last() == Some(namespace));
        for mut deferred in Vec::from_iter(resumed) {
            match self.unknown_namespace(&deferred.request, &deferred.asked) {
                Some(next) => {
                    deferred.asked.push(next);
                    self.wait_for_job(deferred);
                }
                None => self.serve_request(deferred.call, deferred.request, now),
            }
        }
    }
}
