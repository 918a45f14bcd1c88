//! Serving PMIx requests: each goes to the part of the server that it is for.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;

use super::outbox::{Call, Caller};
use super::{Action, Cleanup, Server, Stage, errands, spawn};
use crate::bfrops::Infos;
use crate::request::Request;
use crate::{Malformed, Question, Report, Status};

impl Server {
    pub(super) fn serve_pmix(
        &mut self,
        call: Call,
        body: &Bytes,
        now: Instant,
    ) -> Result<(), Malformed> {
        let (peer, proc) = (call.peer, call.peer.proc);
        let job = self.jobs.get_mut(&proc.job).ok_or(Malformed)?;
        // A whole frame that we cannot read most likely holds a type that is not served.
        let request = Request::parse(body, peer.format, peer.version).unwrap_or(Request::NotServed);
        if let Request::Collective(.., options)
        | Request::Get { options, .. }
        | Request::Lookup(_, options) = &request
        {
            self.outbox.set_deadline(call, options, now);
        }
        let mut ask = |question| self.errands.ask(Caller::Pmix(call), question, &mut self.outbox);
        // A status here is the whole reply. Without one, the reply has been or will be sent.
        let served: Result<(), Status> = match request {
            Request::JobInfo => {
                self.outbox.reply(call, |reply| reply.raw(&job.packed_info(peer.format)));
                Ok(())
            }
            Request::Abort { code, message } => {
                self.outbox.report(Report::Aborted {
                    proc,
                    code,
                    message: String::from_utf8_lossy(&message).into_owned(),
                });
                self.aborting.push(call);
                Ok(())
            }
            Request::Commit { local, remote } => {
                job.commit(proc.rank, local, remote, &mut self.outbox);
                Err(Status::Success)
            }
            Request::Finalize => {
                job.stages.insert(proc.rank, Stage::Finalized);
                Err(Status::Success)
            }
            Request::Publish(infos) => errands::publication(&infos).map(ask),
            Request::Lookup(keys, options) => errands::lookup(keys, &options).map(ask),
            Request::Unpublish(keys) => {
                ask(Question::Unpublish(keys));
                Ok(())
            }
            Request::Query(queries) => errands::queries(&queries).map(ask),
            Request::Spawn(options, apps) => match spawn::from_pmix(&options, &apps) {
                Ok(question) => question.map(ask).ok_or(Status::BadParameter),
                Err(unserved) => {
                    self.outbox.report(Report::Refused(unserved));
                    Err(Status::NotSupported)
                }
            },
            Request::Collective(purpose, procs, options) => {
                self.serve_collective(call, purpose, &procs, &options)
            }
            Request::Get { target, options, key } => self.get(call, target, &key, &options),
            Request::Refresh(target) => self.refresh(call, target),
            Request::Notify { code, range, infos } => Err(self.notify(proc, code, range, &infos)),
            Request::Register(codes) => {
                self.outbox.status(call, Status::Success);
                self.events.register(peer, codes, &mut self.outbox);
                Ok(())
            }
            Request::Deregister(codes) => {
                self.events.deregister(peer.client, &codes);
                Ok(())
            }
            Request::JobControl(options) => Err(self.register_cleanup(&options)),
            Request::NotServed => Err(Status::NotSupported),
        };
        served.unwrap_or_else(|status| self.outbox.status(call, status));
        Ok(())
    }

    /// Open MPI registers its shared memory this way.
    fn register_cleanup(&mut self, options: &Infos) -> Status {
        // Each of these spares something. Ignoring one would remove more than was asked.
        let spares = ["pmix.clnup.empty", "pmix.clnup.ignore", "pmix.clnup.lvtop"]
            .iter()
            .any(|key| options.flag(key));
        let directory = Cleanup::Directory { recursive: options.flag("pmix.clnup.recurse") };
        let files = options.list("pmix.reg.cleanup").into_iter().map(|path| (Cleanup::File, path));
        let directories =
            options.list("pmix.reg.cleanupdir").into_iter().map(|path| (directory, path));
        let paths = Vec::from_iter(
            files
                .chain(directories)
                .map(|(kind, path)| (kind, PathBuf::from(OsStr::from_bytes(&path)))),
        );
        if paths.is_empty() || (spares && paths.iter().any(|&(kind, _)| kind == directory)) {
            return Status::NotSupported;
        }
        // We do not know the client's directory.
        if paths.iter().any(|(_, path)| path.is_relative()) {
            return Status::BadParameter;
        }
        self.outbox
            .actions
            .extend(paths.into_iter().map(|(kind, path)| Action::Register(kind, path)));
        Status::Success
    }
}
