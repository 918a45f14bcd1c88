//! Finding the files to send, in an order that is the same from run to run.

use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Notice};
use crate::relocation::Relocation;
use crate::store::{Storage, WORK};
use crate::stream::{Entry, Kind, MAX_SMALL_FILE};

const MAX_ENTRIES: usize = 5_000_000;
const MAX_TEBIBYTES: u64 = 1;

/// What one run sends.
#[derive(Clone, Debug)]
pub struct Shipment {
    pub sources: Vec<Source>,
    pub relocation: Arc<Relocation>,
    pub storage: Storage,
    /// The folder for the results. It is never sent.
    pub destination: Option<PathBuf>,
    /// These files are left out of the folders that are sent.
    pub secrets: Vec<PathBuf>,
}

/// A file, or a folder with all that is in it. If `from` itself is a symbolic link, it is followed.
#[derive(Clone, Debug)]
pub struct Source {
    pub from: PathBuf,
    /// Relative to the copy.
    pub to: PathBuf,
}

/// These numbers change whenever a file's content does: device, inode, size and change time.
pub(crate) type Version = (u64, u64, u64, i64, i64);

pub(crate) fn version(found: &Metadata) -> Version {
    (found.dev(), found.ino(), found.len(), found.ctime(), found.ctime_nsec())
}

struct Pending {
    source: Source,
    found: Metadata,
    is_in_python_environment: bool,
}

/// Calls `add` with each entry, its original and that file's version. A folder comes before what is in
/// it. The `skipped` files and folders are left out.
pub(crate) fn scan(
    shipment: &Shipment,
    skipped: &[&Path],
    mut add: impl FnMut(Entry, PathBuf, Version),
) -> Result<Option<Notice>, Error> {
    let identity = |found: &Metadata| (found.dev(), found.ino());
    let skipped = Vec::from_iter(skipped.iter().flat_map(fs::metadata).map(|it| identity(&it)));
    let mut stack = Vec::new();
    for source in shipment.sources.iter().rev() {
        let found =
            fs::metadata(&source.from).map_err(Error::at(Error::Unreadable, &source.from))?;
        stack.push(Pending { source: source.clone(), found, is_in_python_environment: false });
    }
    let (mut notice, mut entries, mut bytes) = (None, 0, 0);
    while let Some(next) = stack.pop() {
        let Pending { source: Source { from, to }, found, .. } = &next;
        let unreadable = Error::at(Error::Unreadable, from);
        let kind = if found.is_dir() {
            let inside = children(&next).map_err(&unreadable)?.into_iter().rev();
            stack.extend(inside.filter(|it| !skipped.contains(&identity(&it.found))));
            Kind::Folder
        } else if found.is_symlink() {
            let target = fs::read_link(from).map_err(&unreadable)?;
            Kind::Link(link_target(target, to, &shipment.relocation).into())
        } else if found.is_file() {
            let may_hold_path =
                next.is_in_python_environment && found.len() <= MAX_SMALL_FILE && holds_paths(to);
            Kind::File { size: found.len(), may_hold_path }
        } else {
            notice.get_or_insert_with(|| Notice::Special(from.display().to_string()));
            continue;
        };
        let mut entry = Entry::new(to.into(), kind, found);
        // Ranks must be able to write where they start.
        entry.mode |= if to == Path::new(WORK) { 0o700 } else { 0 };
        (entries, bytes) = (entries + 1, bytes + entry.size());
        if entries > MAX_ENTRIES {
            return Err(Error::TooLarge(format!("{MAX_ENTRIES} files")));
        }
        if bytes > MAX_TEBIBYTES << 40 {
            return Err(Error::TooLarge(format!("{MAX_TEBIBYTES} TiB")));
        }
        add(entry, from.clone(), version(found));
    }
    Ok(notice)
}

fn children(folder: &Pending) -> io::Result<Vec<Pending>> {
    let Source { from, to } = &folder.source;
    let mut all = Vec::new();
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        match entry.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            found => all.push((entry.file_name(), found?)),
        }
    }
    all.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    let is_in_python_environment = folder.is_in_python_environment
        || all.iter().any(|(name, _)| name == "pyvenv.cfg" || name == "conda-meta");
    let pending = |(name, found): (std::ffi::OsString, _)| Pending {
        source: Source { from: from.join(&name), to: to.join(&name) },
        found,
        is_in_python_environment,
    };
    Ok(all.into_iter().map(pending).collect())
}

/// An absolute link into the shipped folder becomes a relative one, so that it stays within the copy.
fn link_target(target: PathBuf, link: &Path, relocation: &Relocation) -> PathBuf {
    let Some(rest) = relocation.inside(&target) else { return target };
    let mut relative = PathBuf::from_iter(link.components().skip(2).map(|_| ".."));
    relative.extend(&rest);
    if relative.as_os_str().is_empty() { ".".into() } else { relative }
}

/// Whether pip, venv or conda may have written an absolute path into this file of an environment:
/// a script, the configuration, or the record of an editable install.
fn holds_paths(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().as_bytes();
    path.parent().and_then(Path::file_name) == Some(OsStr::new("bin"))
        || name == b"pyvenv.cfg"
        || name.starts_with(b"__editable__")
        || [&b".pth"[..], b".egg-link"].iter().any(|ending| name.ends_with(ending))
}
