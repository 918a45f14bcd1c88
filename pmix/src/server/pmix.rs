//! Serving PMIx requests: each goes to the part of the server that it is for.

use std::time::Instant;

use bytes::Bytes;

use super::outbox::{Call, Caller};
use super::{Server, Stage, control, errands, spawn};
use crate::request::Request;
use crate::{Question, Report, Status};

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
        // A status here is the whole reply. With a question for the head, or with neither, the reply has
        // been or will be sent.
        match self.dispatch(call, request, now) {
            Ok(Some(question)) => self.errands.ask(Caller::Pmix(call), question, &mut self.outbox),
            Ok(None) => {}
            Err(status) => self.outbox.status(call, status),
        }
    }

    fn dispatch(
        &mut self,
        call: Call,
        request: Request,
        now: Instant,
    ) -> Result<Option<Question>, Status> {
        let (peer, proc) = (call.peer, call.peer.proc);
        // A tool has none.
        let job = self.jobs.get_mut(&proc.job).ok_or(Status::NotSupported);
        match request {
            Request::JobInfo => match self.tools.get(&peer.client) {
                Some(namespace) => self.outbox.reply(call, |reply| reply.text(namespace)),
                None => {
                    let packed = job?.packed_info(peer.format);
                    self.outbox.reply(call, |reply| reply.raw(&packed));
                }
            },
            Request::Abort { code, message } => {
                job?;
                self.outbox.report(Report::Aborted {
                    proc,
                    code,
                    message: String::from_utf8_lossy(&message).into_owned(),
                });
                self.aborting.push(call);
            }
            Request::Commit { local, remote } => {
                job?.commit(call, local, remote, now, &mut self.outbox)
            }
            Request::Finalize => {
                _ = job.map(|job| job.stages.insert(proc.rank, Stage::Finalized));
                return Err(Status::Success);
            }
            Request::Publish(infos) => return job.and(errands::publication(&infos)).map(Some),
            Request::Lookup(keys, options) => return errands::lookup(keys, &options).map(Some),
            Request::Unpublish(keys) => return Ok(Some(Question::Unpublish(keys))),
            Request::Query(queries) => return errands::queries(&queries).map(Some),
            Request::Log(data, options) => return control::log(&data, &options).map(Some),
            Request::Spawn(options, apps) => {
                let parsed = spawn::from_pmix(&options, &apps).map_err(|unserved| {
                    self.outbox.report(Report::Refused(unserved));
                    Status::NotSupported
                });
                return parsed?.ok_or(Status::BadParameter).map(Some);
            }
            Request::Collective(purpose, procs, options) => {
                self.serve_collective(call, purpose, &procs, &options)?
            }
            Request::Get { target, options, key } => self.get(call, target, &key, &options)?,
            Request::Refresh(target) => self.refresh(call, target)?,
            Request::Notify { code, range, infos } => {
                return Err(self.notify(proc, code, range, &infos));
            }
            Request::Register(codes) => {
                self.outbox.status(call, Status::Success);
                self.events.register(peer, codes, &mut self.outbox);
            }
            Request::Deregister(codes) => self.events.deregister(peer.client, &codes),
            Request::JobControl(targets, options) => {
                let signal =
                    control::signal(&options).ok_or_else(|| self.register_cleanup(&options))?;
                return self.signal(proc, &targets, signal).map(Some);
            }
            Request::Monitor { what, alert, options } => {
                return self.monitor(proc, &what, alert, &options).and(Err(Status::Success));
            }
            Request::NotServed => return Err(Status::NotSupported),
        }
        Ok(None)
    }
}
