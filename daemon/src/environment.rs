//! A rank's environment.

use std::ffi::{OsStr, OsString};

use mca::Environment;
use pmdl::{Context, Scope};
use rmaps::Seat;

use crate::plan::{App, Common};
use crate::protocol::Wiring;

/// What the user's and the host's variables make of one program's environment. From weakest to
/// strongest: the launcher's, those of `own` that describe this host, then `-x` and `--mca`.
pub fn inherited(
    common: &Common,
    app: &App,
    own: impl Iterator<Item = (OsString, OsString)>,
) -> Environment {
    let of_host = own.filter(|(name, _)| pmdl::scope(name) == Scope::Host);
    common.environment.iter().cloned().chain(of_host).chain(app.variables.iter().cloned()).collect()
}

/// Adds what all of a program's ranks share. Defaults yield to what is there, and facts do not.
pub fn add_shared(
    environment: &mut Environment,
    common: &Common,
    context: &Context<'_>,
    facts: &pmdl::Variables,
) {
    for (name, value) in common.models.iter().flat_map(|model| model.defaults(context)) {
        environment.entry(name.into()).or_insert(value);
    }
    let shared =
        common.models.iter().flat_map(|model| model.shared(context)).chain(facts.iter().cloned());
    environment.extend(shared.map(|(name, value)| (name.into(), value)));
}

/// What differs from rank to rank. The names are the same for all.
pub fn own(
    common: &Common,
    seat: Seat,
    local_rank: usize,
) -> impl Iterator<Item = (&'static OsStr, OsString)> {
    let of_models = common.models.iter().flat_map(move |model| model.own(seat, local_rank));
    of_models
        .chain(pmix::JobInfo::own_variables(seat.rank))
        .map(|(name, value)| (name.as_ref(), value))
}

/// What was not known until all nodes were ready.
pub fn wired(common: &Common, wiring: &Wiring) -> impl Iterator<Item = (&'static OsStr, OsString)> {
    let port = common.models.meeting_port().zip(wiring.meeting_port);
    port.map(|(name, port)| (name.as_ref(), port.to_string().into())).into_iter()
}
