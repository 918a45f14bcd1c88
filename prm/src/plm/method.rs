//! The interface of a `plm` component.

use mca::Settings;

use super::shell::RemoteShell;

/// Sets a remote shell up, or declines because the settings ask for another.
type OpenShell = fn(&Settings) -> Result<Option<Box<dyn RemoteShell>>, mca::Error>;

pub(crate) enum Method {
    Shell(OpenShell),
    /// Works within an allocation, which brings the [`Starter`](super::starter::Starter) along.
    Scheduler,
}
