//! The interface of a `plm` component.

use mca::Settings;

use super::shell::RemoteShell;

/// Sets up a remote shell. Returns `None` if the settings ask for another one.
type OpenShell = fn(&Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error>;

pub(crate) enum Method {
    Shell(OpenShell),
    /// Works only inside an allocation. The detected scheduler provides the
    /// [`Starter`](super::starter::Starter).
    Scheduler,
}
