//! The file by which PMIx tools find the launcher.

use std::env;
use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use pfexec::Leftover;
use rmaps::DaemonId;
use tokio::task::spawn_local;

use super::Driver;

/// A job that is over by then does not pay for being open to inspection.
const OPENING_DELAY: Duration = Duration::from_millis(20);

impl Driver {
    /// The URI by which a tool reaches this node's server.
    pub fn address_for_tools(&self) -> io::Result<String> {
        let (host, address) = (&self.check_in.system.hostname, self.clients.listen()?);
        let (_, text) = pmix::rendezvous(host, self.pid, DaemonId(0), address);
        Ok(text.lines().next().unwrap_or_default().to_owned())
    }

    /// The job does not depend on it, so a failure goes unremarked.
    pub(super) fn invite_tools(&self) {
        let (clients, session, host, pid) = (
            self.clients.clone(),
            self.session.clone(),
            self.check_in.system.hostname.clone(),
            self.pid,
        );
        spawn_local(async move {
            tokio::time::sleep(OPENING_DELAY).await;
            let (name, text) = pmix::rendezvous(&host, pid, DaemonId(0), clients.listen()?);
            // Tools search all that is below the temporary directory.
            let searched = env::temp_dir();
            let path =
                if session.path().starts_with(&searched) { session.path() } else { &searched }
                    .join(name);
            session.register(Leftover::File, &path);
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(0o600)
                .open(path)?
                .write_all(text.as_bytes())?;
            io::Result::Ok(())
        });
    }
}
