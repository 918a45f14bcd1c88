//! A file with a JSON object on each line.

use std::ffi::OsString;
use std::fs::OpenOptions;
use std::io::{self, Write};

use mca::{Component, Param};
use serde_json::json;

use super::{Select, Sink};
use crate::head::Record;

pub(super) static COMPONENT: Component<Select> =
    Component::<Select>::new("json", "A file of JSON lines", |settings| {
        Ok(settings.get(&FILE)?.value.map(|path| Box::new(JsonLines(path)) as _))
    })
    .with(&[&FILE.declaration]);

static FILE: Param<Option<OsString>> =
    Param::new("plog_json_file", "", "The file to which every record and alert is appended");

struct JsonLines(OsString);

impl Sink for JsonLines {
    fn takes(&self, _: &Record) -> bool {
        true
    }

    fn write(&self, Record { entry, is_alert, job, ranks, repeats }: &Record) -> io::Result<()> {
        let line = json!({
            "time": jiff::Timestamp::now().to_string(),
            "source": if *is_alert { "prun" } else { "rank" },
            "job": job.0,
            "ranks": ranks.to_string(),
            "priority": entry.priority,
            "repeats": repeats,
            "text": entry.text,
        });
        // One write, so that runs can share a file.
        OpenOptions::new()
            .create(true)
            .append(true)
            .open(&self.0)?
            .write_all(format!("{line}\n").as_bytes())
    }
}
