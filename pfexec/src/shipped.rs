//! A run's copy of shipped files on one node, and the rule for its removal: a copy in which ranks
//! have written is kept, and any other is removed.
//!
//! The guard must apply that rule too, and has no list of the files. So two marks record when the
//! unpacking began and ended. A file whose change time is outside that period was written by a rank.
//! No program can set a change time.

use std::ffi::OsStr;
use std::fs::{self, File, Metadata, Permissions, ReadDir};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{io, iter, thread};

use nix::unistd::{geteuid, gethostname};

/// The folder inside a copy that holds prun's own files.
const PRIVATE: &str = ".prun";
/// This mark holds the host's name.
const BEGAN: &str = "began";
const READY: &str = "ready";
const KEPT: &str = "kept";

#[derive(Clone, Debug)]
pub struct ShippedCopy(pub PathBuf);

type ChangeTime = (i64, i64);

fn change_time(found: &Metadata) -> ChangeTime {
    (found.ctime(), found.ctime_nsec())
}

impl ShippedCopy {
    pub fn private_folder(&self) -> PathBuf {
        self.0.join(PRIVATE)
    }

    fn mark(&self, name: &str) -> PathBuf {
        self.private_folder().join(name)
    }

    /// Marks the start of the unpacking. The copy counts as in use until the returned file is closed.
    pub fn begin(&self) -> io::Result<File> {
        let lock = File::open(&self.0)?;
        // Where locks do not work, `lock_if_unused` fails too.
        _ = lock.try_lock();
        fs::create_dir(self.private_folder())?;
        fs::write(self.mark(BEGAN), gethostname()?.as_bytes())?;
        Ok(lock)
    }

    /// Marks the end of the unpacking. File times advance in steps, so it waits for the next step.
    pub fn seal(&self) -> io::Result<()> {
        let mark = File::create(self.mark(READY))?;
        let first = change_time(&mark.metadata()?);
        while change_time(&mark.metadata()?) == first {
            thread::sleep(Duration::from_millis(1));
            mark.set_modified(SystemTime::now())?;
        }
        Ok(())
    }

    /// `None` if a run uses the copy, or if it is another host's copy on a shared file system.
    pub fn lock_if_unused(&self) -> Option<File> {
        let host = fs::read(self.mark(BEGAN)).ok()?;
        let is_here = gethostname().ok()?.as_bytes() == host;
        File::open(&self.0).ok().filter(|it| is_here && it.try_lock().is_ok())
    }

    /// The files and symbolic links that ranks have made or changed, except Python's compiled files.
    /// The walk follows no link.
    pub fn results(&self) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> + use<> {
        let time = |name| fs::metadata(self.mark(name)).map(|it| change_time(&it));
        // Without the second mark, no rank has started.
        let (period, mut folders) = match time(READY) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Default::default(),
            ready => {
                let period = time(BEGAN).unwrap_or_default()..ready.unwrap_or_default();
                (period, vec![self.0.clone()])
            }
        };
        let (private, mut open) = (self.private_folder(), None);
        iter::from_fn(move || {
            loop {
                match next_result(&mut folders, &mut open, &period, &private) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                    other => return other.transpose(),
                }
            }
        })
    }

    /// Removes the copy unless it has results, and tells whether it was kept. What cannot be read
    /// counts as a result.
    pub fn remove_unless_written(&self) -> bool {
        let is_kept = self.mark(KEPT).exists() || self.results().next().is_some();
        if is_kept {
            _ = File::create_new(self.mark(KEPT));
        } else {
            self.remove();
        }
        is_kept
    }

    pub fn remove(&self) {
        // If the removal is interrupted, these marks let a later run finish it.
        _ = [READY, KEPT].map(|name| fs::remove_file(self.mark(name)));
        let entries = fs::read_dir(&self.0).into_iter().flatten().flatten();
        entries.filter(|it| it.file_name() != PRIVATE).for_each(|it| remove_tree(&it.path()));
        remove_tree(&self.0);
    }
}

/// Goes on with the `open` folder, and then with the `folders` that are left.
fn next_result(
    folders: &mut Vec<PathBuf>,
    open: &mut Option<ReadDir>,
    unpacking: &Range<ChangeTime>,
    private: &Path,
) -> io::Result<Option<(PathBuf, Metadata)>> {
    loop {
        let Some(entry) = open.as_mut().and_then(Iterator::next).transpose()? else {
            let Some(folder) = folders.pop() else { return Ok(None) };
            *open = Some(fs::read_dir(folder)?);
            continue;
        };
        let found = entry.metadata()?;
        if found.is_dir() {
            folders.extend(Some(entry.path()).filter(|path| path != private));
        } else if !unpacking.contains(&change_time(&found))
            && (found.is_file() || found.is_symlink())
            && entry.path().parent().and_then(Path::file_name) != Some(OsStr::new("__pycache__"))
        {
            return Ok(Some((entry.path(), found)));
        }
    }
}

/// Removes a directory tree, and makes its directories writable if necessary. Only root can empty a
/// read-only directory, and unpacked archives often have some.
pub(crate) fn remove_tree(top: &Path) {
    if fs::remove_dir_all(top).is_ok() {
        return;
    }
    let mut paths = vec![top.to_owned()];
    while let Some(path) = paths.pop() {
        let Ok(found) = fs::symlink_metadata(&path) else { continue };
        if found.is_dir() && found.uid() == geteuid().as_raw() {
            _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
            paths.extend(fs::read_dir(&path).into_iter().flatten().flatten().map(|it| it.path()));
        }
    }
    _ = fs::remove_dir_all(top);
}
