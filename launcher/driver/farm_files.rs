//! Opening the files of a task farm, and handing them to the threads that read and write them.

use std::io::{self, IsTerminal};
use std::os::fd::OwnedFd;
use std::time::{Instant, SystemTime};

use pfexec::Session;
use protocol::Template;

use crate::head::{TaskBatch, TryRecord};
use crate::setup::FarmFiles;
use crate::tasks::{self, Succeeded, TaskLog};
use crate::ui::console::stdio::LazyThread;
use crate::ui::console::{FarmOutput, TryLog};

pub struct OpenFarm {
    pub files: FarmFiles,
    log: Option<TaskLog>,
    succeeded: Succeeded,
    began: SystemTime,
}

impl OpenFarm {
    /// This blocks. It comes before any daemon starts, so that a bad log costs nothing.
    pub fn new(files: FarmFiles, began: Instant) -> Result<Self, tasks::Error> {
        let opened =
            files.log.as_ref().map(|path| TaskLog::open(path, files.resumes)).transpose()?;
        let (log, succeeded) = opened.unzip();
        Ok(Self {
            files,
            log,
            succeeded: succeeded.unwrap_or_default(),
            began: SystemTime::now() - began.elapsed(),
        })
    }

    /// Returns the thread that reads the tasks, and what the console needs.
    pub fn split(
        self,
        stdin: OwnedFd,
        session: &Session,
        deliver: impl Fn(TaskBatch) + Send + 'static,
    ) -> (LazyThread<()>, FarmOutput) {
        let FarmFiles { source, template, keeps_order, .. } = self.files;
        let output = FarmOutput {
            template: template.clone(),
            source_name: source.name(),
            keeps_order,
            spool_directory: session.path().into(),
            log: self.log.map(|log| Box::new(log) as _),
            began: self.began,
        };
        let wants_total = io::stderr().is_terminal();
        (tasks::reader(source, stdin, template, self.succeeded, wants_total, deliver), output)
    }
}

impl TryLog for TaskLog {
    fn write(
        &mut self,
        record: &TryRecord,
        template: &Template,
        began: SystemTime,
    ) -> io::Result<()> {
        TaskLog::write(self, record, template, began)
    }

    fn flush(&mut self) -> io::Result<()> {
        TaskLog::flush(self)
    }
}
