//! Requests about the ranks as processes: signals, clean-up, sensors and the log.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use nix::libc::{LOG_ERR, SIGCONT, SIGKILL, SIGSTOP, SIGTERM};
use rmaps::Proc;

use super::{Action, Cleanup, Server};
use crate::bfrops::{Info, Infos, WireProc};
use crate::{Channel, LogEntry, Monitor, Question, Status, Watch};

const SIGNALS: [(&str, i32); 4] = [
    ("pmix.jctrl.kill", SIGKILL),
    ("pmix.jctrl.term", SIGTERM),
    ("pmix.jctrl.pause", SIGSTOP),
    ("pmix.jctrl.resume", SIGCONT),
];
const CHANNELS: [(&str, Channel); 5] = [
    ("pmix.log.stdout", Channel::Stdout),
    ("pmix.log.stderr", Channel::Stderr),
    ("pmix.log.syslog", Channel::Syslog),
    ("pmix.log.lsys", Channel::Syslog),
    ("pmix.log.gsys", Channel::Syslog),
];

pub(super) fn signal(options: &Infos) -> Option<i32> {
    let named = SIGNALS.into_iter().find(|(key, _)| options.flag(key)).map(|(_, signal)| signal);
    named.or(options.number("pmix.jctrl.sig").map(|it| it as i32))
}

pub(super) fn log(data: &Infos, options: &Infos) -> Result<Question, Status> {
    let priority = options
        .number("pmix.log.syspri")
        .or(data.number("pmix.log.syspri"))
        .unwrap_or(LOG_ERR.into()) as u8
        & 7;
    let entry = |info: &Info| {
        let (_, channel) = CHANNELS.into_iter().find(|(key, _)| info.key == key)?;
        Some(LogEntry {
            channel,
            priority,
            text: String::from_utf8_lossy(&info.value.to_text()?).into_owned(),
        })
    };
    let entries =
        Vec::from_iter(data.0.iter().filter_map(entry).take(if options.flag("pmix.log.once") {
            1
        } else {
            usize::MAX
        }));
    if entries.is_empty() { Err(Status::NotSupported) } else { Ok(Question::Log(entries)) }
}

impl Server {
    /// An empty list of targets means the caller's own job.
    pub(super) fn signal(
        &self,
        caller: Proc,
        targets: &[WireProc],
        signal: i32,
    ) -> Result<Question, Status> {
        let own = self.jobs.get(&caller.job).filter(|_| targets.is_empty());
        let mut ranks =
            Vec::from_iter(own.map(|job| (caller.job, (0..job.info.layout.size()).into())));
        for (namespace, rank) in targets {
            ranks.extend(self.resolve(namespace, *rank)?);
        }
        if ranks.is_empty() {
            Err(Status::BadParameter)
        } else {
            Ok(Question::Signal(ranks, signal))
        }
    }

    pub(super) fn monitor(
        &mut self,
        proc: Proc,
        what: &Info,
        alert: i32,
        options: &Infos,
    ) -> Result<(), Status> {
        // `drops` periods may pass with no sign of life. The sensor trips after one more.
        let timeout = |time, drops| {
            let [time, drops] =
                [time, drops].map(|key| u64::from(options.number(key).unwrap_or(0) as u32));
            Some(Duration::from_secs((time * (drops + 1)).min(1 << 30)))
                .filter(|it| !it.is_zero())
                .ok_or(Status::BadParameter)
        };
        let monitor = match &what.key[..] {
            b"pmix.monitor.mbeat" => Monitor::Heartbeat {
                timeout: timeout("pmix.monitor.btime", "pmix.monitor.bdrop")?,
                counts_output: false,
            },
            b"pmix.monitor.fmon" => Monitor::File {
                path: OsStr::from_bytes(&what.value.to_text().ok_or(Status::BadParameter)?).into(),
                timeout: timeout("pmix.monitor.ftime", "pmix.monitor.fdrop")?,
                signs: ["pmix.monitor.fsize", "pmix.monitor.fmod", "pmix.monitor.faccess"]
                    .map(|key| options.flag(key)),
            },
            b"prun.monitor.memory" => Monitor::Memory(what.value.data.number() as u64),
            b"pmix.monitor.cancel" => {
                self.outbox.actions.push_back(Action::Unwatch(proc, what.value.to_text()));
                return Ok(());
            }
            _ => return Err(Status::NotSupported),
        };
        let is_selected = self
            .jobs
            .get(&proc.job)
            .is_some_and(|job| job.info.sensors.iter().any(|it| it == monitor.sensor()));
        match monitor {
            _ if !is_selected => return Err(Status::NotSupported),
            Monitor::File { signs: [false, false, false], .. } | Monitor::Memory(0) => {
                return Err(Status::BadParameter);
            }
            _ => {}
        }
        let watch = Watch {
            id: options.text("pmix.monitor.id"),
            alert: if alert == 0 { monitor.alert() } else { alert },
            is_fatal: !options.flag("pmix.monitor.appctrl"),
            monitor,
        };
        self.outbox.actions.push_back(Action::Watch(proc, watch));
        Ok(())
    }

    /// Open MPI registers its shared memory this way.
    pub(super) fn register_cleanup(&mut self, options: &Infos) -> Status {
        // These options keep some files. We do not serve them, and must not remove more than was asked.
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
