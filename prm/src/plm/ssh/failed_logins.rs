//! The logins that failed recently with the built-in client. Later runs use the system's ssh for
//! them. Otherwise a series of runs would add up sshd's penalty for failed logins.

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::target::Target;

const FILE: &str = ".ssh/prun_failed_logins";
/// The file is deleted when nothing has been added to it for this long.
const LIFETIME: Duration = Duration::from_secs(3600);

pub(super) struct FailedLogins {
    file: PathBuf,
    /// Hosts share a home directory, and one may have keys that another lacks.
    own_host: String,
    lines: RefCell<HashSet<String>>,
}

impl FailedLogins {
    pub fn read(home: &Path) -> Self {
        let file = home.join(FILE);
        let age = file.metadata().and_then(|it| it.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > LIFETIME) {
            _ = fs::remove_file(&file);
        }
        let text = mca::text::read(&file).unwrap_or_default();
        Self {
            file,
            own_host: nix::unistd::gethostname().unwrap_or_default().display().to_string(),
            lines: RefCell::new(text.lines().map(str::to_owned).collect()),
        }
    }

    pub fn contains(&self, target: &Target) -> bool {
        self.lines.borrow().contains(&self.line(target))
    }

    /// Records a failed login. If the file cannot be written, the record lasts only for this run.
    pub fn add(&self, target: &Target) {
        let line = self.line(target);
        let file = OpenOptions::new().append(true).create(true).mode(0o600).open(&self.file);
        _ = file.and_then(|mut file| file.write_all(format!("{line}\n").as_bytes()));
        self.lines.borrow_mut().insert(line);
    }

    fn line(&self, target: &Target) -> String {
        format!("{} to {}@{} port {}", self.own_host, target.user, target.hostname, target.port)
    }
}
