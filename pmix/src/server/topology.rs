//! The node as hwloc describes it. That is worked out once, when a rank first asks, and not by every rank.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bytes::Bytes;

use super::outbox::{Caller, about, found};
use super::{Action, Server};
use crate::Status;
use crate::bfrops::{Value, info};
use crate::request::EVERY_RANK;

/// Open MPI asks for the text, and MPICH 5 for the name of a file that holds it.
pub(super) const PMIX_KEY: &str = "pmix.hwlocxml2";
pub(super) const PMI_KEY: &str = "PMI_hwloc_xmlfile";

#[derive(Debug)]
pub struct TopologyXml {
    pub text: String,
    pub file: PathBuf,
}

#[derive(Debug)]
pub(super) enum Topology {
    Awaited(Vec<Caller>),
    Known(Option<TopologyXml>),
}

impl Default for Topology {
    fn default() -> Self {
        Self::Awaited(Vec::new())
    }
}

impl Server {
    /// `None` where the node has no libhwloc. Ranks then look for themselves.
    pub fn handle_topology(&mut self, xml: Option<TopologyXml>) {
        if let Topology::Awaited(callers) =
            std::mem::replace(&mut self.topology, Topology::Known(xml))
        {
            callers.into_iter().for_each(|caller| self.tell_topology(caller));
        }
    }

    pub(super) fn tell_topology(&mut self, caller: Caller) {
        match (&mut self.topology, caller, self.jobs.get(&caller.proc().job)) {
            (Topology::Awaited(callers), ..) => {
                self.outbox.actions.extend(callers.is_empty().then_some(Action::DescribeTopology));
                callers.push(caller);
            }
            (Topology::Known(xml), Caller::Pmi(call), _) => {
                let path =
                    xml.as_ref().map(|it| Bytes::copy_from_slice(it.file.as_os_str().as_bytes()));
                found(call, path.as_ref(), &mut self.outbox);
            }
            (Topology::Known(Some(xml)), Caller::Pmix(call), Some(job)) => {
                // It is not compressed: libpmix 4.2 to 6.1 hand a compressed string to the caller as it is.
                let keys = [info(PMIX_KEY, Value::text(&xml.text))];
                self.outbox.reply(call, |reply| {
                    about(
                        reply.status(Status::Success),
                        &job.info.namespace,
                        EVERY_RANK,
                        &keys,
                        &[],
                    )
                });
            }
            (_, Caller::Pmix(call), _) => self.outbox.status(call, Status::NotFound),
        }
    }
}
