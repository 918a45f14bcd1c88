//! Serving PMIx requests: each goes to the part of the server that it is for.

use std::time::Instant;

use bytes::Bytes;
use rmaps::JobId;

use super::holding::Stop;
use super::other_jobs::Deferred;
use super::outbox::{Call, Caller};
use super::{Server, Stage, control, events, host_requests, spawn};
use crate::request::Request;
use crate::{Question, Report, Status};

enum Reply {
    Now(Status),
    FromHead(Question),
    /// The part of the server that took the request sends it, now or later.
    Elsewhere,
}

impl Server {
    pub(super) fn serve_pmix(&mut self, call: Call, body: &Bytes, now: Instant) {
        let peer = call.peer;
        // A whole frame that we cannot read most likely holds a type that is not served.
        let request = Request::parse(body, peer.format, peer.version).unwrap_or(Request::NotServed);
        if let Request::Collective(.., options)
        | Request::Get { options, .. }
        | Request::Lookup(_, options) = &request
        {
            self.outbox.set_deadline(call, options, now);
        }
        match self.unknown_namespace(&request, &[]) {
            Some(namespace) => {
                self.wait_for_job(Deferred { call, request, asked: vec![namespace] })
            }
            None => self.serve_request(call, request, now),
        }
    }

    pub(super) fn serve_request(&mut self, call: Call, request: Request, now: Instant) {
        match self.dispatch(call, request, now).unwrap_or_else(Reply::Now) {
            Reply::Now(status) => self.outbox.status(call, status),
            Reply::FromHead(question) => {
                self.host_requests.ask(Caller::Pmix(call), question, &mut self.outbox)
            }
            Reply::Elsewhere => {}
        }
    }

    fn dispatch(&mut self, call: Call, request: Request, now: Instant) -> Result<Reply, Status> {
        use Reply::*;
        let (peer, proc) = (call.peer, call.peer.proc);
        let is_tool = proc.job == JobId::TOOLS;
        // A tool has no job.
        let job = self.jobs.get_mut(&proc.job).ok_or(Status::NotSupported);
        Ok(match request {
            Request::JobInfo => {
                match self.tools.get(&peer.client) {
                    Some(namespace) => self.outbox.reply(call, |reply| reply.text(namespace)),
                    None => {
                        let job = job?;
                        let directory = job.info.directory_of(proc.rank);
                        self.outbox.actions.push_back(super::Action::MakeDirectory(directory));
                        job.arrive(proc.rank, Stop::PmixInit(call), &mut self.outbox);
                    }
                }
                Elsewhere
            }
            Request::Abort { code, message } => {
                job?;
                let message = String::from_utf8_lossy(&message).into_owned();
                self.outbox.report(Report::Aborted { proc, code, message });
                self.aborting.push(call);
                Elsewhere
            }
            Request::Commit { local, remote } => {
                job?.commit(call, local, remote, now, &mut self.outbox);
                Elsewhere
            }
            Request::Finalize => {
                _ = job.map(|job| job.stages.insert(proc.rank, Stage::Finalized));
                Now(Status::Success)
            }
            Request::Publish(infos) => FromHead(job.and(host_requests::publication(&infos))?),
            Request::Lookup(keys, options) => FromHead(host_requests::lookup(keys, &options)?),
            Request::Unpublish(keys) => FromHead(Question::Unpublish(keys)),
            Request::Query(queries) => FromHead(host_requests::queries(&queries)?),
            Request::Log(data, options) => FromHead(control::log(&data, &options)?),
            Request::Spawn(options, apps) => match spawn::from_pmix(options, &apps, is_tool) {
                Ok(question) => FromHead(question.ok_or(Status::BadParameter)?),
                Err(unserved) => {
                    self.outbox.refuse(unserved);
                    Now(Status::NotSupported)
                }
            },
            Request::Collective(purpose, procs, options) => {
                self.serve_collective(call, purpose, &procs, &options).map(|()| Elsewhere)?
            }
            Request::Get { target, options, key } => {
                self.get(call, target, &key, &options).map(|()| Elsewhere)?
            }
            Request::Refresh(target) => self.refresh(call, target).map(|()| Elsewhere)?,
            Request::ResolveNodes { namespace } => {
                self.resolve_nodes(call, &namespace).map(|()| Elsewhere)?
            }
            Request::ResolvePeers { host, namespace } => {
                self.resolve_peers(call, &host, &namespace).map(|()| Elsewhere)?
            }
            Request::Notify { code: events::RELEASE, infos, .. } if is_tool => {
                self.ask_for_release(&infos).map(|()| Now(Status::Success))?
            }
            Request::Notify { code, range, infos } => {
                self.notify(call, code, range, &infos);
                if code == events::READY {
                    self.stop_at_point(peer, &infos);
                }
                Elsewhere
            }
            Request::Register(codes) => {
                self.outbox.status(call, Status::Success);
                self.events.register(peer, codes, &mut self.outbox);
                Elsewhere
            }
            Request::Deregister(codes) => {
                self.events.deregister(peer.client, &codes);
                // The client expects no reply.
                self.outbox.refund(peer.client, call.cost);
                Elsewhere
            }
            Request::JobControl(targets, options) => match control::signal(&options) {
                Some(signal) => FromHead(self.signal(proc, &targets, signal)?),
                None => Now(self.register_cleanup(&options)),
            },
            Request::Monitor { what, alert, options } => {
                self.monitor(proc, &what, alert, &options).map(|()| Now(Status::Success))?
            }
            Request::Pull { procs, channels, id } => {
                self.pull(call, &procs, channels, id).map(|()| Elsewhere)?
            }
            Request::EndPull(id) => {
                self.pulls.remove(peer.client, Some(id), &mut self.outbox);
                Now(Status::Success)
            }
            Request::NotServed => Now(Status::NotSupported),
        })
    }
}
