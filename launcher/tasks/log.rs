//! The file of `--task-log`. prun only ever appends to it.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use protocol::Template;

use super::error::Error;
use super::record::{Parsed, format_record, parse_record};
use super::resume::Succeeded;
use crate::head::TryRecord;
use crate::ui::console::stdio::Blocking;
use crate::ui::message::with_path;

/// The worker of a farm that was killed holds the lock a moment longer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);
const LOCK_INTERVAL: Duration = Duration::from_millis(10);

/// Records are written when this many bytes wait, even without a call of `flush`.
const WRITE_SIZE: usize = 64 << 10;

/// More than the record of the longest command that the kernel runs. It bounds the memory for a
/// file that is no log.
const MAX_RECORD_BYTES: u64 = 64 << 20;

#[derive(Debug)]
pub struct TaskLog {
    path: PathBuf,
    /// Its lock lasts until every process that has this descriptor has closed it.
    file: File,
    unwritten: Vec<u8>,
    /// The file may end in the middle of a line.
    needs_newline: bool,
}

impl TaskLog {
    /// Opens and locks the log, and reads what has succeeded. This may block.
    pub fn open(path: &Path, resumes: bool) -> Result<(Self, Succeeded), Error> {
        let new =
            |file| Self { path: path.into(), file, unwritten: Vec::new(), needs_newline: false };
        if let Some(stream) = open_stream(path) {
            return Ok((new(stream.map_err(unusable(path))?), Succeeded::default()));
        }
        let file = File::options().read(true).append(true).create(true).open(path);
        let mut log = new(file.map_err(unusable(path))?);
        log.lock()?;
        if !resumes && log.file.metadata().map_err(unusable(path))?.len() > 0 {
            return Err(Error::LogExists(path.into()));
        }
        let succeeded = log.read()?;
        Ok((log, succeeded))
    }

    /// Adds the line for a try. It may stay in memory until `flush`.
    pub fn write(
        &mut self,
        record: &TryRecord,
        template: &Template,
        began: SystemTime,
    ) -> io::Result<()> {
        if self.needs_newline {
            self.unwritten.push(b'\n');
            self.needs_newline = false;
        }
        format_record(record, template, began, &mut self.unwritten);
        if self.unwritten.len() >= WRITE_SIZE { self.flush() } else { Ok(()) }
    }

    /// After an error the waiting records are dropped, so `--resume` runs their tasks again.
    pub fn flush(&mut self) -> io::Result<()> {
        let result = Blocking(&self.file).write_all(&self.unwritten);
        self.unwritten.clear();
        self.needs_newline |= result.is_err();
        result.map_err(|it| with_path(&self.path, it))
    }

    fn lock(&self) -> Result<(), Error> {
        let deadline = Instant::now() + LOCK_TIMEOUT;
        // Any other error means that the file system has no locks, like Lustre without its `flock` option.
        while let Err(TryLockError::WouldBlock) = self.file.try_lock() {
            if Instant::now() >= deadline {
                return Err(Error::LogInUse(self.path.clone()));
            }
            thread::sleep(LOCK_INTERVAL);
        }
        Ok(())
    }

    fn read(&mut self) -> Result<Succeeded, Error> {
        let mut input = BufReader::with_capacity(WRITE_SIZE, &self.file);
        let (mut bytes, mut successes, mut has_records) = (Vec::new(), Vec::new(), false);
        for line in 1.. {
            bytes.clear();
            let read = input.by_ref().take(MAX_RECORD_BYTES).read_until(b'\n', &mut bytes);
            if read.map_err(unusable(&self.path))? == 0 {
                break;
            }
            self.needs_newline = !bytes.ends_with(b"\n");
            match parse_record(&bytes) {
                Parsed::Try(success) => {
                    has_records = true;
                    successes.extend(success);
                }
                Parsed::LaterVersion(version) => {
                    return Err(Error::LaterVersion { path: self.path.clone(), line, version });
                }
                Parsed::OtherText if !has_records => {
                    return Err(Error::NotALog { path: self.path.clone(), line });
                }
                // A crash of the host can leave any bytes in a log. At worst, a task runs again.
                Parsed::OtherText | Parsed::Incomplete => {}
            }
        }
        Ok(Succeeded::new(successes))
    }
}

/// Opens a log that can only be written, such as a pipe or a device. A regular file gives `None`.
fn open_stream(path: &Path) -> Option<io::Result<File>> {
    // A standard stream may be redirected to a file. If prun opened that again, the log would have an
    // offset of its own, and the tasks' output would overwrite it.
    match path.to_str() {
        Some("/dev/stdout") => Some(io::stdout().as_fd().try_clone_to_owned().map(File::from)),
        Some("/dev/stderr") => Some(io::stderr().as_fd().try_clone_to_owned().map(File::from)),
        _ => fs::metadata(path)
            .is_ok_and(|it| !it.is_file())
            .then(|| File::options().append(true).open(path)),
    }
}

fn unusable(path: &Path) -> impl Fn(io::Error) -> Error {
    |reason| Error::LogUnusable { path: path.into(), reason }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::super::record::tests::{success, template};
    use super::super::resume::tests::resume;
    use super::*;

    /// Users have stored logs like this one. Never change it.
    const VERSION_1: &str = include_str!("../../tests/released/files/task-log-1.jsonl");

    fn file_with(bytes: impl AsRef<[u8]>) -> NamedTempFile {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, bytes).unwrap();
        file
    }

    fn append(path: &Path, template: &Template, number: u64, value: &[u8]) {
        let (mut log, _) = TaskLog::open(path, true).unwrap();
        log.write(&success(number, value), template, SystemTime::now()).unwrap();
        log.flush().unwrap();
    }

    fn left(path: &Path, template: Template, values: &[impl AsRef<[u8]>]) -> Vec<u64> {
        resume(TaskLog::open(path, true).unwrap().1, template, values)
    }

    #[test]
    fn a_stored_log_of_version_1_resumes_also_after_an_editor_saved_it() {
        let edited = format!("\u{feff}{}", VERSION_1.replace('\n', "\r\n \r\n"));
        let with_more_fields = VERSION_1.replace(r#""try":"#, r#""new":{"task":[]},"try":"#);
        for text in [VERSION_1, &edited, &with_more_fields] {
            let file = file_with(text);
            let lines: [&[u8]; 7] = [
                b"echo \"a\"",
                b"./flaky",
                b"false",
                b"sleep 9",
                b"./far",
                b"cat caf\xe9",
                b"./cut",
            ];
            assert_eq!(left(file.path(), Template::default(), &lines), [3, 4, 5, 7]);
            assert_eq!(left(file.path(), template(), &[&b"001"[..], b"002", b"\xe9"]), [2]);
        }
    }

    #[test]
    fn text_and_value_must_match_exactly() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("new.log");
        // The value is not in this command, as with `--wdir {}`.
        let fixed = || Template { commands: vec![vec!["./app".into()]], ..Template::default() };
        for template in [Template::default, template, fixed] {
            assert_eq!(left(&path, template(), &[b"a\xff"]), [1]);
            append(&path, &template(), 1, b"a\xff");
            assert_eq!(left(&path, template(), &[b"a\xfe", b"a\xff"]), [1]);
        }
    }

    #[test]
    fn a_line_that_was_cut_at_any_byte_loses_no_other() {
        let (lines, mut whole) = (Template::default(), Vec::new());
        format_record(&success(1, "é\"\x01".as_bytes()), &lines, SystemTime::now(), &mut whole);
        for length in 0..whole.len() - 1 {
            let file = file_with(&whole[..length]);
            append(file.path(), &lines, 2, b"b");
            File::options().append(true).open(&file).unwrap().write_all(b"\0\0\0").unwrap();
            append(file.path(), &lines, 3, b"c");
            assert_eq!(left(file.path(), Template::default(), &["é\"\x01", "b", "c"]), [1]);
        }
    }

    #[test]
    fn other_files_are_refused_and_left_unchanged() {
        let later = format!("{VERSION_1}{{\"version\":2,\"task\":\"x\"}}\n");
        for (text, resumes, expected) in [
            (VERSION_1, false, "already exists"),
            ("\n./app 1\n./app 2", true, ":2: this file is not a task log"),
            ("{\n  \"version\": 1\n}\n", true, "not a task log"),
            ("{\"version\":1,\"ranks\":[]}", true, "not a task log"),
            (&later, true, "has format version 2"),
        ] {
            let file = file_with(text);
            let error = TaskLog::open(file.path(), resumes).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
            assert_eq!(fs::read_to_string(&file).unwrap(), text);
        }
    }

    #[test]
    fn two_farms_cannot_share_a_log() {
        let file = file_with("");
        let first = TaskLog::open(file.path(), false).unwrap();
        assert!(matches!(TaskLog::open(file.path(), true), Err(Error::LogInUse(_))));
        drop(first);
        TaskLog::open(file.path(), true).unwrap();
    }

    #[test]
    fn a_device_is_only_written_and_its_error_has_the_path() {
        let (mut log, _) = TaskLog::open("/dev/full".as_ref(), true).unwrap();
        log.write(&success(1, b"a"), &template(), SystemTime::now()).unwrap();
        assert!(log.flush().unwrap_err().to_string().starts_with("/dev/full: No space left"));
    }
}
