//! Bringing back what ranks wrote in their copy: a node reads it in pieces, and the launcher writes them.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use pfexec::ShippedCopy;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Notice};
use crate::folder::{Folder, set_mode_and_time};
use crate::store::WORK;
use crate::stream::{Entry, Kind};

const PIECE_SIZE: u64 = 1 << 20;
/// What an entry adds to a piece beside its content, about.
const ENTRY_SIZE: u64 = 256;

/// Some of a node's results. After the last of them comes an empty piece.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Piece(Vec<Part>);

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Part {
    Begin(Entry),
    Content(Bytes),
    EndOfFile,
}

impl Piece {
    pub fn is_last(&self) -> bool {
        self.0.is_empty()
    }
}

pub struct ResultReader {
    copy: PathBuf,
    results: Box<dyn Iterator<Item = io::Result<(PathBuf, Metadata)>>>,
    open: Option<(PathBuf, File)>,
}

impl ResultReader {
    pub fn new(copy: &ShippedCopy) -> Self {
        Self { copy: copy.0.clone(), results: Box::new(copy.results()), open: None }
    }

    pub fn read(&mut self) -> Result<Piece, Error> {
        let (mut parts, mut size) = (Vec::new(), 0);
        while size < PIECE_SIZE {
            if let Some((path, file)) = &self.open {
                let (room, mut content) = (PIECE_SIZE - size, Vec::new());
                let read = file.take(room).read_to_end(&mut content);
                let length = read.map_err(Error::at(Error::Uncollected, path))? as u64;
                parts.push(Part::Content(content.into()));
                size += length;
                if length < room {
                    parts.push(Part::EndOfFile);
                    self.open = None;
                }
            } else if let Some(result) = self.results.next() {
                let (path, found) = result.map_err(Error::at(Error::Uncollected, &self.copy))?;
                let entry = self.begin(&path, &found).map_err(Error::at(Error::Uncollected, &path));
                parts.push(Part::Begin(entry?));
                size += ENTRY_SIZE;
            } else {
                break;
            }
        }
        Ok(Piece(parts))
    }

    fn begin(&mut self, path: &Path, found: &Metadata) -> io::Result<Entry> {
        let kind = if found.is_symlink() {
            Kind::Link(fs::read_link(path)?.into())
        } else {
            let file =
                File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(path)?;
            self.open = Some((path.into(), file));
            Kind::File { size: found.len(), may_hold_path: false }
        };
        let below = path.strip_prefix(&self.copy).map_err(io::Error::other)?;
        Ok(Entry::new(below.strip_prefix(WORK).unwrap_or(below).into(), kind, found))
    }
}

/// Writes the results of one host to `DESTINATION/HOST`.
pub struct Collector {
    /// Set if a result had to get another name.
    pub notice: Option<Notice>,
    destination: PathBuf,
    folder: Folder,
    host: String,
    /// The file that is being written, with its path below the destination.
    open: Option<(OsString, File, Entry)>,
}

impl Collector {
    pub fn new(destination: &Path, host: &str) -> Result<Self, Error> {
        Ok(Self {
            notice: None,
            destination: destination.into(),
            folder: Folder::open(destination)
                .map_err(Error::at(Error::Uncollected, destination))?,
            host: host.into(),
            open: None,
        })
    }

    pub fn write(&mut self, Piece(parts): Piece) -> Result<(), Error> {
        for part in parts {
            let (path, written) = match (part, &mut self.open) {
                (Part::Begin(entry), _) => {
                    let path = [self.host.as_ref(), &*entry.path].join(OsStr::new("/"));
                    (path.clone(), self.create(&path, entry))
                }
                (Part::Content(bytes), Some((path, file, _))) => {
                    (path.clone(), file.write_all(&bytes))
                }
                (_, open) => {
                    let Some((path, file, entry)) = open.take() else { continue };
                    // The node removes its copy next, so a late error of a network file system counts.
                    let closed = set_mode_and_time(&file, &entry)
                        .and_then(|()| Ok(nix::unistd::close(file)?));
                    (path, closed)
                }
            };
            written.map_err(Error::at(Error::Uncollected, &self.destination.join(path)))?;
        }
        Ok(())
    }

    /// If the name is taken, the first free one of `NAME.1`, `NAME.2` and so on is used.
    fn create(&mut self, wanted: &OsStr, mut entry: Entry) -> io::Result<()> {
        entry.mode &= 0o777;
        let mut path = wanted.to_owned();
        for number in 1.. {
            let made = match &entry.kind {
                Kind::Link(target) => self.folder.create_link(&path, target, &entry).map(|()| None),
                _ => self.folder.create_file(&path).map(Some),
            };
            if made.as_ref().is_err_and(|it| it.kind() == io::ErrorKind::AlreadyExists) {
                path = [wanted, number.to_string().as_ref()].join(OsStr::new("."));
                continue;
            }
            if path != wanted && self.notice.is_none() {
                let example = self.destination.join(&path).display().to_string();
                self.notice = Some(Notice::Renamed(example));
            }
            self.open = made?.map(|file| (path, file, entry));
            break;
        }
        Ok(())
    }
}
