//! Turning a rank's or a tool's request to spawn into a [`JobRequest`].

use std::path::PathBuf;

use pmix::{Origin, Program, Spawn};
use protocol::{App, Common, DebugPlan, Directory};
use rmaps::{Claim, Demand, JobId, Proc};

use super::jobs::Jobs;
use crate::head::failure::Cause;
use crate::request::{Demands, JobRequest, Readers};

/// The new job inherits from its `parent`, and from `base`, which is the job on the command line.
pub fn request(
    spawn: &Spawn,
    hosts_per_program: Vec<Vec<Claim>>,
    parent: Proc,
    base: &JobRequest,
    jobs: &Jobs,
) -> Result<JobRequest, Cause> {
    let plan = jobs.all.get(&parent.job).map(|job| &job.plan);
    let (parent_app, origin) =
        match plan.and_then(|it| Some((it, it.layout.location(parent.rank)?))) {
            Some((plan, location)) => {
                let parent = (plan.namespace.clone(), parent.rank);
                (
                    &plan.apps[location.app.index()],
                    Some(Origin { parent, preput: spawn.preput.clone() }),
                )
            }
            // A tool has no job of its own, so the new job inherits from the first program on the command line.
            None if parent.job == JobId::TOOLS => (&base.apps[0], None),
            None => return Err(Cause::BadSpawn("its parent has ended".into())),
        };
    let placement = base.placement.for_children(spawn.map_by.as_deref(), spawn.bind_to.as_deref());
    let demand = |(program, hosts): (&Program, _)| Demand {
        ranks: Some(program.ranks),
        hosts,
        ..Demand::default()
    };
    let debugging = DebugPlan { hold: spawn.hold.clone(), ..DebugPlan::default() };
    let mut common = Common { debugging, ..base.common.clone() };
    Ok(JobRequest {
        apps: spawn.programs.iter().map(|it| build_app(it, parent_app, &mut common)).collect(),
        demands: Demands {
            apps: spawn.programs.iter().zip(hosts_per_program).map(demand).collect(),
            memory_per_rank: base.demands.memory_per_rank,
            ..Demands::default()
        },
        placement: placement
            .ok_or_else(|| Cause::BadSpawn("its map_by or bind_to is not understood".into()))?,
        gpus: None,
        stdin: Readers::None,
        common,
        parent: origin,
    })
}

/// A variable that the program unsets is also removed from `common`.
fn build_app(program: &Program, parent: &App, common: &mut Common) -> App {
    let mut variables = parent.variables.clone();
    for (name, edit) in program.variables.iter().cloned() {
        let mut inherited = common.environment.iter().chain(&variables);
        let old = inherited.rfind(|(it, _)| *it == name).map(|(_, value)| value.clone());
        match edit.apply(old) {
            Some(value) => variables.push((name, value)),
            None => {
                variables.retain(|(it, _)| *it != name);
                common.environment.retain(|(it, _)| *it != name);
            }
        }
    }
    let own_directory = (program.directory.as_ref())
        .map(|path| PathBuf::from_iter(parent.directory.path().join(path).components()))
        .filter(|path| path != parent.directory.path());
    App {
        command: program.command.clone(),
        search: program.search.clone(),
        directory: own_directory
            .map_or(parent.directory.clone(), |it| Directory::Required(it.into())),
        variables,
        removed: parent.removed.clone(),
        process_set: None,
    }
}
