//! Starting this node's daemon inside the container of `--container`.

use mca::Environment;
use pfexec::{Children, Places, Session};
use pmdl::Scope;
use prm::plm::container::{Container, Started};
use prm::plm::shell::Channel;
use prm::plm::{DAEMON_ARGUMENT, LinkError};

/// Starts prun with `arguments` inside the container. The container's command gets the environment
/// that a rank would get on this host without a container. `own` is this process's environment.
pub async fn start(
    container: &Container,
    arguments: &[&str],
    mut own: Environment,
    processes: (&Children, &Session),
) -> Result<Started, LinkError> {
    let mut of_job = container.environment.clone();
    prm::apply_step_changes(&mut of_job, &own, |name| pmdl::scope(name) == Scope::Job);
    own.retain(|name, _| pmdl::scope(name) == Scope::Host);
    container.start(arguments, (of_job, own), processes).await
}

/// Starts the daemon of the launcher's own node, and returns the link to it.
pub async fn start_here(
    container: Container,
    places: Places,
    (children, session): (Children, Session),
) -> Result<Channel, LinkError> {
    let arguments = Vec::from_iter([DAEMON_ARGUMENT].into_iter().chain(places.words()));
    let own = std::env::vars_os().collect();
    Ok(start(&container, &arguments, own, (&children, &session)).await?.channel)
}
