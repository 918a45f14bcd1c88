//! A file with a JSON object on each line.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileTypeExt;

use mca::{Component, Param};
use serde_json::json;

use super::{Select, Sink};
use crate::head::Record;

pub(super) static COMPONENT: Component<Select> =
    Component::<Select>::new("json", "A file of JSON lines", |settings| {
        Ok(settings.get(&FILE)?.value.map(|path| Box::new(JsonLines { path, fifo: None }) as _))
    })
    .with(&[&FILE.declaration]);

static FILE: Param<Option<OsString>> =
    Param::new("plog_json_file", "", "The file to which every record and alert is appended");

struct JsonLines {
    path: OsString,
    /// A FIFO stays open, since closing it gives its reader end-of-file. Any other file is opened for
    /// each record, so it can be rotated.
    fifo: Option<File>,
}

impl Sink for JsonLines {
    fn takes(&self, _: &Record) -> bool {
        true
    }

    fn write(
        &mut self,
        Record { entry, is_alert, job, ranks, repeats }: &Record,
    ) -> io::Result<()> {
        let line = json!({
            "time": jiff::Timestamp::now().to_string(),
            "source": if *is_alert { "prun" } else { "rank" },
            "job": job.0,
            "ranks": ranks.to_string(),
            "priority": entry.priority,
            "repeats": repeats,
            "text": entry.text,
        });
        let open = || File::options().create(true).append(true).open(&self.path);
        let mut file = self.fifo.take().map_or_else(open, Ok)?;
        // One write, so that runs can share a file.
        file.write_all(format!("{line}\n").as_bytes())?;
        self.fifo = file.metadata()?.file_type().is_fifo().then_some(file);
        Ok(())
    }
}
