//! The file by which PMIx tools find the launcher.

use std::ffi::OsStr;
use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use pfexec::{Leftover, Session};
use rmaps::DaemonId;

use super::context::RunContext;

/// A job that is over by then does not pay for being open to inspection.
const OPENING_DELAY: Duration = Duration::from_millis(20);

/// The URI by which a tool reaches the run's server.
pub(super) fn address(run: &RunContext) -> io::Result<String> {
    let (_, text) = rendezvous(run)?;
    Ok(text.lines().next().unwrap_or_default().to_owned())
}

/// Writes the file. The job does not depend on it, so a failure is not reported.
pub(super) async fn admit(run: Rc<RunContext>) {
    tokio::time::sleep(OPENING_DELAY).await;
    let Ok((name, text)) = rendezvous(&run) else { return };
    let (session, environment) = (run.session().clone(), run.host_environment());
    // Tools search all that is below the temporary directory.
    let searched = environment.get(OsStr::new("TMPDIR")).map_or(Path::new("/tmp"), Path::new);
    let path =
        if session.path().starts_with(searched) { session.path() } else { searched }.join(name);
    let write = move || session.while_open(|| write_file(&session, &path, &text));
    // Not in the run's queue of changes, where a stalled TMPDIR would hold up the replies to ranks.
    run.files.then(|| drop(pfexec::run_blocking(write)));
}

fn write_file(session: &Session, path: &Path, text: &str) -> io::Result<()> {
    session.register(Leftover::File, path);
    let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    // After a long stall, the session's removal has stopped waiting for this thread.
    if session.is_open() { Ok(()) } else { fs::remove_file(path) }
}

/// The name and the text of the file.
fn rendezvous(run: &RunContext) -> io::Result<(String, String)> {
    let host = &run.node.check_in.system.hostname;
    Ok(pmix::rendezvous(host, run.pid(), DaemonId(0), run.clients.listen()?))
}
