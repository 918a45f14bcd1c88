//! One line of the task log: how it is written, and what resuming reads from it.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;
use std::time::SystemTime;

use jiff::Timestamp;
use pfexec::{Exit, Signal};
use protocol::Template;
use serde::{Deserialize, Serialize, Serializer};

use super::resume::Success;
use crate::head::{Cause, Failure, TryOutcome, TryRecord};
use crate::status;
use crate::ui::display::json_report::UsageRecord;
use crate::ui::message::{Advice, Message, shorten};

/// The version of the format. Within one version, fields may be added but are never removed or changed.
const VERSION: u64 = 1;

/// Every line starts with this, so that a half-written line can be told from other text.
const LINE_START: &[u8] = br#"{"version":"#;

#[derive(Serialize)]
struct Written<'a> {
    version: u64,
    task: u64,
    r#try: u32,
    text: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    text_hex: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_hex: Option<String>,
    host: Option<&'a Arc<str>>,
    hosts: &'a [Arc<str>],
    #[serde(serialize_with = "in_milliseconds")]
    start: SystemTime,
    #[serde(serialize_with = "in_milliseconds")]
    end: SystemTime,
    outcome: TryOutcome,
    status: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    usage: UsageRecord,
}

/// Appends the line for one try to `out`. The record's times count from `began`.
pub fn format_record(
    record: &TryRecord,
    template: &Template,
    began: SystemTime,
    out: &mut Vec<u8>,
) {
    let text = template.text(record.task.number, &record.task.value);
    let value = (!template.is_for_lines()).then_some(&*record.task.value);
    let written = Written {
        version: VERSION,
        task: record.task.number,
        r#try: record.id.number,
        text: text.to_string_lossy(),
        text_hex: hex_unless_utf8(&text),
        value: value.map(OsStr::to_string_lossy),
        value_hex: value.and_then(hex_unless_utf8),
        host: record.hosts.first(),
        hosts: &record.hosts,
        start: began + record.started,
        end: began + record.ended,
        outcome: record.outcome,
        status: status_of(record),
        reason: record.failure.as_ref().map(reason),
        usage: UsageRecord::from(&record.usage),
    };
    serde_json::to_writer(&mut *out, &written).expect("each field has a form in JSON");
    out.push(b'\n');
}

fn hex_unless_utf8(text: &OsStr) -> Option<String> {
    text.to_str().is_none().then(|| hex::encode(text.as_bytes()))
}

fn in_milliseconds<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{:.3}", Timestamp::try_from(*time).unwrap_or_default()))
}

/// Only a success has status 0, even if an interrupted task caught the signal and exited with 0.
fn status_of(record: &TryRecord) -> u8 {
    let of_cause = record.failure.as_ref().map(|it| it.cause.status()).filter(|&it| it != 0);
    match record.outcome {
        TryOutcome::Succeeded => 0,
        TryOutcome::Interrupted => of_cause.unwrap_or(Signal::TERM.status()),
        TryOutcome::Failed | TryOutcome::Lost => of_cause.unwrap_or(status::SYSTEM),
    }
}

fn reason(failure: &Failure) -> String {
    // The usual messages for these causes name ranks, and a task may have none.
    match &failure.cause {
        Cause::Ended(Exit::Code(code)) => format!("exited with status {code}"),
        Cause::Ended(Exit::Killed(signal)) => format!("was killed by {signal}"),
        Cause::Tripped(trip) => trip.to_string(),
        Cause::TimedOut { limit, .. } => format!("did not end within {} s", limit.as_secs_f64()),
        Cause::KilledAfterGrace(_) => "was killed after the grace period".into(),
        _ => shorten(Message::failure(failure, Advice::Dvm).title().into()),
    }
}

/// What a line of an existing log turns out to be.
pub(super) enum Parsed {
    /// The record of a try. It has a value only if the try succeeded.
    Try(Option<Success>),
    /// A blank line, or a record whose end was never written.
    Incomplete,
    LaterVersion(u64),
    OtherText,
}

/// The fields that resuming needs.
#[derive(Deserialize)]
struct Stored<'a> {
    version: u64,
    task: u64,
    #[serde(borrow)]
    text: Cow<'a, str>,
    text_hex: Option<Hex>,
    #[serde(borrow, default)]
    value: Cow<'a, str>,
    value_hex: Option<Hex>,
    #[serde(borrow)]
    outcome: Cow<'a, str>,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Hex(Vec<u8>);

impl TryFrom<String> for Hex {
    type Error = hex::FromHexError;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        hex::decode(digits).map(Self)
    }
}

/// The only field that we can read from a later version of the format.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

pub(super) fn parse_record(line: &[u8]) -> Parsed {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if let Ok(stored @ Stored { version: VERSION, .. }) = &serde_json::from_slice(line) {
        let text = stored.text_hex.as_ref().map_or(stored.text.as_bytes(), |it| &it.0);
        let value = stored.value_hex.as_ref().map_or(stored.value.as_bytes(), |it| &it.0);
        let has_succeeded = stored.outcome == "succeeded";
        return Parsed::Try(has_succeeded.then(|| Success::new(stored.task, text, value)));
    }
    let starts_like_a_record = line.starts_with(LINE_START) || LINE_START.starts_with(line);
    match serde_json::from_slice(line) {
        Ok(Versioned { version }) if version > VERSION => Parsed::LaterVersion(version),
        Err(error) if starts_like_a_record && !error.is_data() => Parsed::Incomplete,
        _ => Parsed::OtherText,
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::time::Duration;

    use pfexec::Usage;
    use serde_json::{Value, json};

    use super::*;
    use crate::head::{Task, TryId};

    pub fn success(number: u64, value: &[u8]) -> TryRecord {
        TryRecord {
            id: TryId { position: 0, task: number, number: 2 },
            task: Task { number, line: None, value: OsStr::from_bytes(value).into() },
            hosts: vec!["n1".into(), "n2".into()],
            started: Duration::from_secs(1),
            ended: Duration::from_micros(62_345_678),
            outcome: TryOutcome::Succeeded,
            failure: None,
            usage: Usage { cpu: Duration::from_millis(1500), memory: 4096, read: 1, written: 2 },
            is_last: true,
        }
    }

    pub fn template() -> Template {
        Template { commands: vec![vec!["./app".into(), "in.{}".into()]], ..Template::default() }
    }

    fn fields(record: &TryRecord, template: &Template) -> Value {
        let (began, mut line) = (SystemTime::UNIX_EPOCH + Duration::from_secs(86_400), Vec::new());
        format_record(record, template, began, &mut line);
        assert!(line.starts_with(LINE_START));
        assert_eq!(memchr::memchr(b'\n', &line), Some(line.len() - 1));
        serde_json::from_slice(&line).unwrap()
    }

    #[test]
    fn a_try_is_one_line_with_the_documented_fields() {
        let expected = json!({
            "version": 1, "task": 7, "try": 2, "text": "./app 'in.a\nb'", "value": "a\nb",
            "host": "n1", "hosts": ["n1", "n2"],
            "start": "1970-01-02T00:00:01.000Z", "end": "1970-01-02T00:01:02.345Z",
            "outcome": "succeeded", "status": 0,
            "usage": { "cpu_seconds": 1.5, "memory_bytes": 4096, "read_bytes": 1, "written_bytes": 2 },
        });
        assert_eq!(fields(&success(7, b"a\nb"), &template()), expected);
        let of_line = fields(&success(7, b"a\xff"), &Template::default());
        assert_eq!((&of_line["text_hex"], of_line.get("value")), (&json!("61ff"), None));
    }

    #[test]
    fn only_a_success_has_status_0() {
        let exit = |code| Some(Cause::Ended(Exit::Code(code)));
        for (outcome, cause, status, reason) in [
            (TryOutcome::Failed, exit(3), 3, Some("exited with status 3")),
            (TryOutcome::Interrupted, exit(0), 143, Some("exited with status 0")),
            (TryOutcome::Lost, None, 125, None),
            (TryOutcome::Lost, Some(Cause::DvmLost("why".into())), 125, Some("lost the DVM: why")),
        ] {
            let record = TryRecord { outcome, failure: cause.map(Failure::of), ..success(1, b"a") };
            let fields = fields(&record, &Template::default());
            assert_eq!((&fields["status"], fields["reason"].as_str()), (&json!(status), reason));
        }
    }
}
