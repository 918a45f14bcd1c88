//! A run's private directory on one node, and the other files that are removed with it.
//!
//! The other files are listed in a file inside the directory, called the ledger, so that the guard
//! process can find them too.

use std::collections::HashMap;
use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Mutex};

use mca::{List, Param, Settings};
use nix::errno::Errno;
use nix::unistd::{geteuid, mkdtemp};
use serde::{Deserialize, Serialize};

use crate::shipped::{ShippedCopy, remove_tree};
use crate::stall::{self, FileTask};
use crate::writers::Writers;

const PREFIX: &str = "prun.";
const LEDGER: &str = "leftovers";
/// The symbolic link that tells which host the directory belongs to. See [`crate::abandoned`].
pub(crate) const MARK: &str = ".host";
/// The longest path of the parent directory. Libraries create sockets inside the session directory, and
/// a socket's path can have at most 107 bytes.
const MAX_BASE_LENGTH: usize = 64;

pub static PREFERRED: Param<List> =
    Param::new("pfexec_base_tmpdir", "", "Places for the session directory, tried before TMPDIR")
        .also(&["orte_tmpdir_base", "prte_tmpdir_base"]);

pub(crate) static AVOIDED: Param<List> =
    Param::new("pfexec_base_no_session_dirs", "", "Places that the session directory stays out of")
        .also(&["orte_no_session_dirs", "prte_no_session_dirs"]);

/// Where sessions should and should not go, on any node.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Places {
    preferred: Vec<String>,
    avoided: Vec<String>,
}

impl Places {
    const SEPARATOR: &str = ",";

    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let [preferred, avoided] = [&PREFERRED, &AVOIDED].map(|param| settings.get(param));
        Ok(Self { preferred: preferred?.value.0, avoided: avoided?.value.0 })
    }

    /// The places as command-line arguments for a daemon.
    pub fn words(&self) -> impl Iterator<Item = &str> {
        let [preferred, avoided] =
            [&self.preferred, &self.avoided].map(|it| it.iter().map(String::as_str));
        preferred.chain([Self::SEPARATOR]).chain(avoided)
    }

    pub fn from_words(words: &[OsString]) -> Self {
        let mut words = words.iter().map(|word| word.display().to_string());
        let preferred = words.by_ref().take_while(|word| word != Self::SEPARATOR).collect();
        Self { preferred, avoided: words.collect() }
    }

    /// Whether `base` is inside an avoided place. Real paths are compared too, since either path may
    /// contain a symbolic link.
    fn avoids(&self, base: &Path) -> bool {
        let real = |path: &Path| fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
        let mut places = self.avoided.iter().map(Path::new);
        places.any(|place| base.starts_with(place) || real(base).starts_with(real(place)))
    }
}

#[derive(Clone, Debug)]
pub struct Session {
    path: PathBuf,
    is_local: bool,
    /// The entries that could not be written to the ledger, as on a full disk.
    unwritten: Arc<Mutex<Vec<u8>>>,
    writers: Arc<Writers>,
    /// Those of the session that this one is inside.
    outer_writers: Option<Arc<Writers>>,
}

/// Each place that was tried, and why it failed.
#[derive(Debug, thiserror::Error)]
#[error("cannot make a session directory: {}", .0.join("; "))]
pub struct SessionError(Vec<String>);

/// How a registered path is to be removed. The value marks its entry in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Leftover {
    File = b'f',
    /// The files in a directory, and the directory if that empties it.
    Directory = b'd',
    /// A directory with all that is below it.
    Tree = b't',
    /// A copy of shipped files. It stays if ranks have written in it.
    ShippedCopy = b's',
}

impl Session {
    /// The variable that gives ranks the path of the directory. If a rank runs prun, that prun makes
    /// its own directory inside this one. So it leaves nothing behind, even if it is killed with the
    /// job.
    pub const VARIABLE: &str = "PRUN_SESSION_DIR";

    /// Makes the directory, of mode 0700, in the first place where that works.
    pub fn create(places: &Places) -> Result<Self, SessionError> {
        let preferred = places.preferred.iter().map(OsString::from);
        let chosen =
            env::var_os(Self::VARIABLE).into_iter().chain(preferred).chain(env::var_os("TMPDIR"));
        let chosen = chosen.filter_map(|base| path::absolute(base).ok());
        let mut failures = Vec::new();
        // On a disk, making and removing the directory can take a quarter of a launch's time.
        for base in chosen.chain(["/dev/shm", "/tmp", "/var/tmp"].map(PathBuf::from)) {
            let made = match base.as_os_str().len() {
                _ if places.avoids(&base) => Err("it is among the no_session_dirs"),
                ..=MAX_BASE_LENGTH => {
                    mkdtemp(&base.join(format!("{PREFIX}XXXXXX"))).map_err(Errno::desc)
                }
                _ => Err(Errno::ENAMETOOLONG.desc()),
            };
            match made {
                Ok(path) => return Ok(Self::at(path)),
                Err(reason) => failures.push(format!("{}: {reason}", base.display())),
            }
        }
        Err(SessionError(failures))
    }

    pub(crate) fn at(path: PathBuf) -> Self {
        Self {
            is_local: stall::is_local(&path),
            path,
            unwritten: Arc::default(),
            writers: Arc::default(),
            outer_writers: None,
        }
    }

    /// A session inside this one, which is removed with it at the latest. The caller makes its directory.
    pub fn inner(&self, number: u32) -> Self {
        Self {
            path: self.path.join(format!("{PREFIX}{number}")),
            is_local: self.is_local,
            unwritten: Arc::default(),
            writers: Arc::default(),
            outer_writers: Some(self.writers.clone()),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A name for the run. It has a random part, so it is unique even among cloned containers.
    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().display().to_string().replace('.', "-")
    }

    /// Registers `path`, so that it is removed with the session.
    pub fn register(&self, kind: Leftover, path: &Path) {
        let entry = [&[kind as u8], path.as_os_str().as_bytes(), b"\0"].concat();
        let append = || {
            let ledger = OpenOptions::new().create(true).append(true).open(self.path.join(LEDGER));
            ledger?.write_all(&entry)
        };
        // A failed write may have left half an entry, so nothing is appended after one.
        if let Ok(mut unwritten) = self.unwritten.lock()
            && (!unwritten.is_empty() || append().is_err())
        {
            unwritten.extend(&entry);
        }
    }

    /// Calls `make`, which makes files that go with the session, unless the removal has begun. A removal
    /// that begins meanwhile waits for it. Threads that nobody waits for must make their files this way.
    pub fn while_open<T>(&self, make: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let _joined = Vec::from_iter(self.all_writers().map(Writers::join));
        if self.is_open() { make() } else { Err(io::Error::other("the run has ended")) }
    }

    /// Whether the removal has not begun yet.
    pub fn is_open(&self) -> bool {
        !self.all_writers().any(Writers::is_closed)
    }

    fn all_writers(&self) -> impl Iterator<Item = &Writers> {
        self.outer_writers.as_deref().into_iter().chain([&*self.writers])
    }

    /// Whether the directory is in memory or on a local disk, where no call can stall.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// Whether [`Self::remove`] has nothing left to do. It also returns true if the file system has
    /// stalled.
    pub(crate) fn is_removed(&self) -> bool {
        self.with_directory(Path::exists) != Some(true)
    }

    /// Removes the directory and the registered files. It ignores errors, and skips files on a file
    /// system that has stalled.
    pub fn remove(&self) {
        self.writers.close();
        let ledgers = self.with_directory(remove_or_read_ledgers);
        // A thread that is blocked in `register` holds this lock.
        let unwritten = self.unwritten.try_lock().map(|it| parse_ledger(&it)).unwrap_or_default();
        let is_left = matches!(ledgers, Some(Some(_)));
        let registered = unwritten.into_iter().chain(ledgers.flatten().into_iter().flatten());
        let (local, other): (Vec<_>, Vec<_>) = registered.partition(|(_, path)| {
            path.starts_with("/dev/shm") || (self.is_local && path.starts_with(&self.path))
        });
        local.iter().for_each(remove_registered);
        remove_by_file_system(other);
        if is_left {
            self.with_directory(remove_tree);
        }
    }

    /// Removes the directory, and those registered files that are `wanted`. It may block for ever.
    pub(crate) fn remove_with(&self, wanted: fn(&Path) -> bool) {
        if let Some(registered) = remove_or_read_ledgers(&self.path) {
            registered.iter().filter(|(_, path)| wanted(path)).for_each(remove_registered);
            remove_tree(&self.path);
        }
    }

    /// Calls `work` with the directory. Returns `None` if its file system has stalled.
    fn with_directory<T: Send + 'static>(&self, work: fn(&Path) -> T) -> Option<T> {
        if self.is_local {
            return Some(work(&self.path));
        }
        let path = self.path.clone();
        FileTask::start(move || work(&path)).wait()
    }
}

pub(crate) fn is_session(entry: &fs::DirEntry) -> bool {
    entry.file_name().as_bytes().starts_with(PREFIX.as_bytes())
        && entry.file_type().is_ok_and(|kind| kind.is_dir())
}

/// An entry of a ledger: the value of a [`Leftover`], and a path.
type Registered = (u8, PathBuf);

/// Removes a session directory if it is empty. Otherwise it returns the entries of its ledgers.
fn remove_or_read_ledgers(session: &Path) -> Option<Vec<Registered>> {
    _ = fs::remove_file(session.join(MARK));
    fs::remove_dir(session).err().map(|_| read_ledgers(session))
}

/// Reads the ledgers of nested sessions too.
fn read_ledgers(session: &Path) -> Vec<Registered> {
    let nested = entries(session).filter(is_session).flat_map(|it| read_ledgers(&it.path()));
    nested.chain(parse_ledger(&fs::read(session.join(LEDGER)).unwrap_or_default())).collect()
}

fn parse_ledger(ledger: &[u8]) -> Vec<Registered> {
    // A kill may have cut the last entry short, and then it could name a parent directory.
    let complete =
        ledger.split_inclusive(|&byte| byte == 0).filter_map(|entry| entry.strip_suffix(b"\0"));
    let parsed = complete.filter_map(<[u8]>::split_first);
    parsed.map(|(&kind, path)| (kind, OsStr::from_bytes(path).into())).collect()
}

/// Uses one thread for each file system, so that a stalled one does not hold up the others.
fn remove_by_file_system(registered: Vec<Registered>) {
    let mount_points = if registered.len() > 1 { stall::mount_points() } else { Vec::new() };
    let mut groups = HashMap::<_, Vec<_>>::new();
    for entry in registered {
        let mount_point = mount_points.iter().position(|it| entry.1.starts_with(it));
        groups.entry(mount_point).or_default().push(entry);
    }
    let start = |group: Vec<_>| FileTask::start(move || group.iter().for_each(remove_registered));
    for task in Vec::from_iter(groups.into_values().map(start)) {
        task.wait();
    }
}

fn remove_registered((kind, path): &Registered) {
    match fs::symlink_metadata(path) {
        Ok(found) if found.uid() != geteuid().as_raw() => {}
        Ok(found) if !found.is_dir() => _ = fs::remove_file(path),
        Ok(_) if *kind == Leftover::Tree as u8 => remove_tree(path),
        Ok(_) if *kind == Leftover::ShippedCopy as u8 => {
            ShippedCopy(path.clone()).remove_unless_written();
        }
        Ok(_) if *kind == Leftover::Directory as u8 => {
            entries(path).for_each(|entry| _ = fs::remove_file(entry.path()));
            _ = fs::remove_dir(path);
        }
        _ => {}
    }
}

pub(crate) fn entries(directory: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

#[cfg(test)]
mod tests {
    use std::thread;

    use super::*;

    #[test]
    fn only_what_was_registered_goes_with_the_session() {
        let scratch = tempfile::tempdir().unwrap();
        let at = |name: &str| scratch.path().join(name);
        for directory in ["tree/below", "flat/below", "named-as-file", "cut"] {
            fs::create_dir_all(at(directory)).unwrap();
        }
        for file in ["file", "other", "tree/below/file", "flat/file"] {
            fs::write(at(file), "").unwrap();
        }
        let session = Session::create(&Places::default()).unwrap();
        session.register(Leftover::File, &at("file"));
        session.register(Leftover::File, &at("named-as-file"));
        session.register(Leftover::Directory, &at("flat"));
        session.register(Leftover::Tree, &at("tree"));
        let mut ledger = OpenOptions::new().append(true).open(session.path().join(LEDGER)).unwrap();
        write!(ledger, "t{}", at("cut").display()).unwrap();
        session.remove();

        assert!(!session.path().exists());
        for gone in ["file", "flat/file", "tree"] {
            assert!(!at(gone).exists(), "{gone}");
        }
        for kept in ["other", "flat/below", "named-as-file", "cut"] {
            assert!(at(kept).exists(), "{kept}");
        }
    }

    #[test]
    fn a_file_that_is_being_made_goes_too_and_no_later_one_is_made() {
        let scratch = tempfile::tempdir().unwrap();
        let file = scratch.path().join("file");
        let outer = Session::create(&Places::default()).unwrap();
        let inner = outer.inner(1);
        fs::create_dir(inner.path()).unwrap();
        let make = || {
            inner.register(Leftover::File, &file);
            fs::write(&file, "")
        };
        thread::scope(|scope| {
            let after_the_removal_began = || {
                scope.spawn(|| outer.remove());
                while inner.is_open() {}
                make()
            };
            inner.while_open(after_the_removal_began).unwrap();
        });
        assert!(inner.while_open(make).is_err());
        assert!(!file.exists() && !outer.path().exists());
    }
}
