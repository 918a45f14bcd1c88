//! The files that ranks' output goes to, as with `-outfile-pattern`. They are on the launcher's machine.
//!
//! All calls here but `schedule_emptying` may block, so they are not made on the event loop.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{mem, thread};

use nix::libc::{ENXIO, O_NONBLOCK};
use protocol::{Output, Plan, Stream};
use rmaps::RankLocation;

use super::Style;
use super::line_writer::LineWriter;
use super::pattern::{OutputSource, Owner};
use super::stdio::Blocking;
use crate::ui::message::with_path;

/// The most regular files that a writer keeps open, so that a large job needs few descriptors.
const MAX_OPEN: usize = 32;
/// How often to check whether a FIFO has got a reader.
const FIFO_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The state that is shared by the threads that create, truncate and write the files.
#[derive(Default)]
pub struct OutputFiles {
    /// Every file that has been created. It is locked while a job's files are created.
    known: Mutex<HashSet<PathBuf>>,
    /// FIFOs stay open until prun ends, since closing one gives its reader end-of-file.
    fifos: Mutex<HashMap<PathBuf, Arc<File>>>,
    /// The files that hold an earlier run's output. They are kept until the job starts.
    stale: Mutex<Vec<PathBuf>>,
    /// The stale files of jobs that have started.
    to_empty: Mutex<Vec<PathBuf>>,
    /// This is locked while files are truncated. It holds the first error that has not been reported
    /// yet.
    emptying: Mutex<Option<io::Error>>,
}

impl OutputFiles {
    /// Creates the job's missing files, so that a rank without output has one too. Waits until each
    /// FIFO has a reader.
    pub fn create(&self, style: &Style, plan: &Plan) -> io::Result<()> {
        let (mut known, mut fifos) = (lock(&self.known), Vec::new());
        for stream in [Stream::Stdout, Stream::Stderr] {
            let source = |location: RankLocation| OutputSource {
                owner: Owner::Job(plan),
                rank: location.rank,
                stream,
                pid: 0,
            };
            let paths = plan.layout.locations().map_while(|location| path(style, source(location)));
            for path in paths.filter(|path| known.insert(path.clone())) {
                if fs::metadata(&path).is_ok_and(|it| it.file_type().is_fifo()) {
                    fifos.push(path);
                    continue;
                }
                let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
                let file = directory.and_then(|()| append(&path)?.metadata());
                if file.map_err(|error| with_path(&path, error))?.len() > 0 {
                    lock(&self.stale).push(path);
                }
            }
        }
        self.open_fifos(fifos)
    }

    /// Polls all the FIFOs together, since one reader may open several of them in any order.
    fn open_fifos(&self, mut waiting: Vec<PathBuf>) -> io::Result<()> {
        loop {
            for path in mem::take(&mut waiting) {
                match File::options().write(true).custom_flags(O_NONBLOCK).open(&path) {
                    Ok(fifo) => _ = lock(&self.fifos).insert(path, Arc::new(fifo)),
                    Err(error) if error.raw_os_error() == Some(ENXIO) => waiting.push(path),
                    Err(error) => return Err(with_path(&path, error)),
                }
            }
            if waiting.is_empty() {
                return Ok(());
            }
            thread::sleep(FIFO_POLL_INTERVAL);
        }
    }

    /// Schedules the stale files for the next [`Self::empty`]. Returns whether there are any. It never
    /// blocks.
    pub fn schedule_emptying(&self) -> bool {
        let stale = mem::take(&mut *lock(&self.stale));
        let has_any = !stale.is_empty();
        lock(&self.to_empty).extend(stale);
        has_any
    }

    /// Returns when all scheduled files have been emptied, by this thread or by another.
    pub fn empty(&self) {
        let mut first_error = lock(&self.emptying);
        let paths = mem::take(&mut *lock(&self.to_empty));
        for path in paths {
            if let Err(error) = replace(&path) {
                first_error.get_or_insert(with_path(&path, error));
            }
        }
    }

    /// Like [`Self::empty`], and returns the error that has not been reported yet.
    pub fn finish_emptying(&self) -> io::Result<()> {
        self.empty();
        lock(&self.emptying).take().map_or(Ok(()), Err)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Opens a file and truncates it. If prun's own output goes to that file, it returns a copy of that
/// descriptor and truncates nothing.
pub fn replace(path: &Path) -> io::Result<File> {
    own_stream(path).map_or_else(|| File::create(path), Ok)
}

fn append(path: &Path) -> io::Result<File> {
    own_stream(path).map_or_else(|| File::options().create(true).append(true).open(path), Ok)
}

/// prun's standard output or error, if `path` is the same file. In a batch job `/dev/stdout` is the
/// job's log, and opening that again would overwrite it.
fn own_stream(path: &Path) -> Option<File> {
    let wanted = fs::metadata(path).ok().filter(Metadata::is_file)?;
    let is_wanted = |it: Metadata| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino());
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
    streams.into_iter().flatten().map(File::from).find(|file| file.metadata().is_ok_and(is_wanted))
}

fn path(style: &Style, source: OutputSource<'_>) -> Option<PathBuf> {
    let pattern = style.files[source.stream as usize].as_ref()?;
    Some(OsString::from_vec(pattern.fill(source)).into())
}

/// One thread's access to the files.
pub struct FileWriter<'a> {
    style: &'a Style,
    files: &'a OutputFiles,
    line_writers: HashMap<PathBuf, LineWriter<'a>>,
    open: OpenFiles,
}

impl<'a> FileWriter<'a> {
    pub fn new(style: &'a Style, files: &'a OutputFiles) -> Self {
        Self { style, files, line_writers: HashMap::new(), open: OpenFiles::default() }
    }

    /// Does nothing if the output has no file.
    pub fn write(&mut self, output: &Output, plan: &Plan) -> io::Result<()> {
        let source = OutputSource::of(output, plan);
        let Some(path) = path(self.style, source) else { return Ok(()) };
        self.files.finish_emptying()?;
        // The bytes go out in one write, since the other stream may go to the same file.
        let mut bytes = Vec::new();
        self.line_writers
            .entry(path.clone())
            .or_insert_with(|| LineWriter::new(self.style))
            .write(source, &output.bytes, &mut bytes)?;
        self.append(&path, &bytes).map_err(|error| with_path(&path, error))
    }

    fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let fifo = lock(&self.files.fifos).get(path).cloned();
        if let Some(fifo) = fifo {
            return Blocking(fifo).write_all(bytes);
        }
        self.open.append(path, bytes)
    }
}

/// The files that a thread has written to lately.
#[derive(Default)]
pub struct OpenFiles(HashMap<PathBuf, File>);

impl OpenFiles {
    pub fn append(&mut self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = self.0.remove(path).map_or_else(|| append(path), Ok)?;
        file.write_all(bytes)?;
        if self.0.len() == MAX_OPEN {
            self.0.clear();
        }
        self.0.insert(path.into(), file);
        Ok(())
    }

    pub fn close(&mut self, path: &Path) {
        self.0.remove(path);
    }
}
