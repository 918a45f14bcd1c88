//! The container in which each node's daemon runs.

use mca::{Entry, Environment, Setting, Settings, Source};
use prm::plm::container::{COMMAND, Container};

use super::programs::current_directory;

/// Whether the command line asks for a container. Daemons that run already cannot give it one.
pub(super) fn is_option(settings: &Settings) -> bool {
    let Setting { value, source } = settings.text(&COMMAND.declaration);
    !value.is_empty() && matches!(source, Source::Option(_))
}

/// `None` if the daemons run on the hosts themselves.
pub(super) fn select(
    settings: &mut Settings,
    environment: &Environment,
) -> Result<Option<Container>, mca::Error> {
    let Setting { value: command, source } = settings.get(&COMMAND)?;
    if command.is_empty() {
        return Ok(None);
    }
    // A container either shares this directory with its host, which can then clean it, or has one that
    // ends with the container. Neither is certain for TMPDIR.
    let place = Setting { value: "/dev/shm".into(), source };
    if settings.text(&pfexec::SESSION_PLACES.declaration).value.is_empty() {
        settings.add_option(Entry::derived(pfexec::SESSION_PLACES.declaration.name, place));
    }
    let directory = current_directory(environment);
    let mut environment = environment.clone();
    environment.retain(|name, _| pmdl::scope(name) == pmdl::Scope::Job);
    Ok(Some(Container { command, directory, environment }))
}
