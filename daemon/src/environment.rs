//! A rank's environment.

use std::ffi::{OsStr, OsString};

use mca::Environment;
use pmdl::{Context, Place, Scope, Variables};
use rmaps::RankLocation;

use protocol::{App, Common, Plan};

/// The launcher's variables, overridden by those of `own` that the scheduler or the container set for
/// this daemon or that describe this host.
pub fn on_this_host(common: &Common, own: &Environment) -> Environment {
    let mut variables = Environment::from_iter(common.environment.iter().cloned());
    prm::apply_step_changes(&mut variables, own, |name| pmdl::scope(name) == Scope::Job);
    prm::plm::container::apply_changes(&mut variables, own, |name| pmdl::scope(name) == Scope::Job);
    let of_host = own.iter().filter(|(name, _)| pmdl::scope(name) == Scope::Host);
    variables.extend(of_host.map(|(name, value)| (name.clone(), value.clone())));
    variables
}

/// One program's environment: [`on_this_host`], overridden by `-x` and `--mca`.
pub fn inherited(common: &Common, app: &App, own: &Environment) -> Environment {
    let mut variables = on_this_host(common, own);
    let is_removed = |name: &OsStr| {
        app.removed
            .iter()
            .any(|it| mca::name_matches(it.as_encoded_bytes(), name.as_encoded_bytes()))
    };
    variables.retain(|name, _| !is_removed(name));
    variables.extend(app.variables.iter().cloned());
    variables
}

/// Adds what all of a program's ranks share. Facts replace what is there, and defaults yield to it.
/// Returns those defaults that did not have to.
pub fn add_shared(
    environment: &mut Environment,
    common: &Common,
    context: &Context<'_>,
    facts: &Variables,
    defaults: &Variables,
) -> Variables {
    let mut defaults = defaults.clone();
    for model in common.models.for_program(context.libraries) {
        defaults.extend([model.defaults(context), model.tuning(context, environment)].concat());
    }
    defaults.retain(|(name, _)| !environment.contains_key(OsStr::new(name)));
    let shared = common.models.iter().flat_map(|model| model.shared(context));
    let all = defaults.iter().cloned().chain(shared).chain(facts.iter().cloned());
    environment.extend(all.map(|(name, value)| (name.into(), value)));
    for name in common.models.iter().flat_map(|model| model.forbids()) {
        environment.remove(OsStr::new(name));
    }
    defaults
}

/// What differs from rank to rank. The names are the same for all.
pub fn own(
    plan: &Plan,
    location: RankLocation,
    local_rank: usize,
) -> impl Iterator<Item = (&'static OsStr, OsString)> {
    let place = Place {
        location,
        local_rank,
        node_rank: plan.node_ranks.first(location.node) + local_rank,
        has_virtual_local_rank: plan.common.models.has_virtual_local_rank,
    };
    let of_models = plan.common.models.iter().flat_map(move |model| model.own(place));
    of_models
        .chain(pmix::JobInfo::own_variables(location.rank))
        .map(|(name, value)| (name.as_ref(), value))
}
