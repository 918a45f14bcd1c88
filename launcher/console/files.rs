//! Output in files of the ranks' own. They are written on the launcher's machine.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use protocol::{Output, Plan, Stream};
use rmaps::Seat;

use super::Style;
use super::pattern::Author;
use super::screen::Screen;
use crate::message::naming;

/// So that a large job needs no more descriptors than a small one.
const MOST_OPEN: usize = 32;

/// The files that the run's jobs write to.
#[derive(Default)]
pub struct Claims {
    all: HashSet<PathBuf>,
    /// Those that may still hold what an earlier run wrote.
    stale: Vec<PathBuf>,
}

impl Claims {
    /// Makes the job's files that are missing. So a rank that writes nothing has one too.
    pub fn add(&mut self, style: &Style, plan: &Plan) -> io::Result<()> {
        for stream in [Stream::Stdout, Stream::Stderr] {
            let author = |seat: Seat| Author { plan, rank: seat.rank, stream, pid: 0 };
            let paths = plan.layout.seats().map_while(|seat| path(style, author(seat)));
            for path in paths.filter(|path| self.all.insert(path.clone())) {
                let directory = path.parent().map_or(Ok(()), fs::create_dir_all);
                let file = directory.and_then(|()| append(&path)?.metadata());
                if file.map_err(|error| naming(&path, error))?.len() > 0 {
                    self.stale.push(path);
                }
            }
        }
        Ok(())
    }

    pub fn empty(&mut self) -> io::Result<()> {
        let empty = |path: PathBuf| replace(&path).map(drop).map_err(|error| naming(&path, error));
        self.stale.drain(..).try_for_each(empty)
    }
}

/// Opens a file to write it anew, unless it is where prun's own output goes.
pub fn replace(path: &Path) -> io::Result<File> {
    own_stream(path).map_or_else(|| File::create(path), Ok)
}

fn append(path: &Path) -> io::Result<File> {
    own_stream(path).map_or_else(|| File::options().create(true).append(true).open(path), Ok)
}

/// In a batch job `/dev/stdout` is the job's log, and opening that again would write over it.
fn own_stream(path: &Path) -> Option<File> {
    let wanted = fs::metadata(path).ok().filter(Metadata::is_file)?;
    let is_wanted = |it: Metadata| (it.dev(), it.ino()) == (wanted.dev(), wanted.ino());
    let streams = [io::stdout().as_fd(), io::stderr().as_fd()].map(|it| it.try_clone_to_owned());
    streams.into_iter().flatten().map(File::from).find(|file| file.metadata().is_ok_and(is_wanted))
}

fn path(style: &Style, author: Author<'_>) -> Option<PathBuf> {
    let pattern = style.files[author.stream as usize].as_ref()?;
    Some(OsString::from_vec(pattern.fill(author)).into())
}

pub struct Files<'a> {
    style: &'a Style,
    screens: HashMap<PathBuf, Screen<'a>>,
    open: HashMap<PathBuf, File>,
}

impl<'a> Files<'a> {
    pub fn new(style: &'a Style) -> Self {
        Self { style, screens: HashMap::new(), open: HashMap::new() }
    }

    pub fn write(&mut self, output: &Output, plan: &Plan) -> io::Result<()> {
        let Some(path) = path(self.style, Author::of(output, plan)) else { return Ok(()) };
        // In one write, since the other stream may go to the same file.
        let mut bytes = Vec::new();
        self.screens
            .entry(path.clone())
            .or_insert_with(|| Screen::new(self.style))
            .write(output, plan, &mut bytes)?;
        let file = self.open.remove(&path).map_or_else(|| append(&path), Ok);
        let file = file
            .and_then(|mut file| file.write_all(&bytes).map(|()| file))
            .map_err(|error| naming(&path, error))?;
        if self.open.len() == MOST_OPEN {
            self.open.clear();
        }
        self.open.insert(path, file);
        Ok(())
    }
}
