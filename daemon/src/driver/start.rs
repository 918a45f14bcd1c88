//! Turning a prepared step into what starts its ranks, with what all nodes found.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::fd::{OwnedFd, RawFd};
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use pfexec::{Launch, Program, RankSpec};
use protocol::{CheckIn, Hold, Problem, RunUp, Stdin, WireUp};
use rmaps::Binding;

use super::context::RunContext;
use super::prepare::{Located, Prepared, job_directory, unwritable};
use super::{error_file, rendezvous};
use crate::environment;
use crate::node::StepEvents;

/// Where a rank finds its listening socket, under instant-on.
const LISTENING_DESCRIPTOR: RawFd = pmix::PMI_DESCRIPTOR + 1;

/// Builds the launch on another thread, since the models look for files beside the program's libraries.
pub(super) async fn launch(
    run: &RunContext,
    mut job: Prepared,
    wire_up: Arc<WireUp>,
    events: StepEvents,
) -> (Prepared, Result<Launch, Problem>) {
    let (check_in, directory) =
        (run.node.check_in.clone(), job_directory(run.session(), &job.plan));
    let launcher = run.launcher.as_ref().filter(|_| matches!(job.plan.stdin, Stdin::Direct(_)));
    let stdin = match launcher.map(|launcher| launcher.stdin.try_clone()).transpose() {
        Ok(stdin) => stdin,
        Err(error) => return (job, Err(Problem::Resources(error.to_string()))),
    };
    pfexec::run_blocking(move || {
        let launch = write_endpoints(&mut job, &wire_up, &directory)
            .and_then(|()| build(&mut job, &wire_up, &check_in, &directory, stdin, &events));
        (job, launch)
    })
    .await
}

fn write_endpoints(job: &mut Prepared, wire_up: &WireUp, directory: &Path) -> Result<(), Problem> {
    let Some(endpoints) = &wire_up.endpoints else { return Ok(()) };
    let path = directory.join("endpoints");
    fs::write(&path, endpoints.to_string()).map_err(|error| unwritable(&path, &error))?;
    job.facts.extend([
        ("PRUN_ENDPOINTS", path.into()),
        ("PRUN_LISTEN_FD", LISTENING_DESCRIPTOR.to_string().into()),
    ]);
    Ok(())
}

fn build(
    job: &mut Prepared,
    wire_up: &WireUp,
    check_in: &CheckIn,
    directory: &Path,
    stdin: Option<OwnedFd>,
    events: &StepEvents,
) -> Result<Launch, Problem> {
    let programs = programs(check_in, job, wire_up, events)?;
    let (ranks, files) = ranks(check_in, job, directory, stdin)
        .map_err(|error| Problem::RankSetup(error.to_string()))?;
    Ok(Launch {
        programs,
        ranks,
        files,
        terminal: job.plan.common.terminal,
        merges_streams: job.plan.common.merges_streams,
        socket_number: Some(pmix::PMI_DESCRIPTOR),
        ends_by_itself: false,
        signals_ranks_only: job.plan.common.signals_ranks_only,
    })
}

/// What differs from rank to rank, and the open files that some ranks are given.
fn ranks(
    check_in: &CheckIn,
    job: &mut Prepared,
    directory: &Path,
    mut stdin: Option<OwnedFd>,
) -> io::Result<(Vec<RankSpec>, Vec<OwnedFd>)> {
    let (plan, mut listeners) = (&job.plan, job.listeners.drain(..));
    let (mut ranks, mut files) = (Vec::new(), Vec::new());
    let error_file_variable = plan.common.models.error_file_variable().map(OsStr::new);
    for (local_rank, &(program, location)) in job.ranks.iter().enumerate() {
        let Binding { cpus, gpu } = &plan.bindings.on(location.node)[local_rank];
        let of_gpu = gpu
            .iter()
            .flat_map(|gpu| &gpu.variables)
            .map(|(name, value)| pfexec::variable(name.as_ref(), value.as_ref()));
        let error_file = error_file_variable
            .map(|name| (name, error_file::path(directory, plan, location.rank).into()));
        let own = environment::own(plan, location, local_rank).chain(error_file);
        let variables = own.map(|(name, value)| pfexec::variable(name, &value)).chain(of_gpu);
        let mut file_numbers = Vec::new();
        if let Some(stdin) = stdin.take_if(|_| plan.stdin == Stdin::Direct(location.rank)) {
            files.push(stdin);
            file_numbers.push(0);
        }
        if let Some(listener) = listeners.next() {
            files.push(listener.into());
            file_numbers.push(LISTENING_DESCRIPTOR);
        }
        ranks.push(RankSpec {
            program,
            variables: variables.collect::<Result<_, _>>()?,
            cpus: check_in.topology.os_numbers(cpus).iter().collect(),
            has_input_pipe: plan.stdin.is_forwarded_to(location.rank),
            terminal: plan.common.debugging.terminal_of(location.rank),
            is_held: plan.common.debugging.hold == Some(Hold::Exec),
            file_numbers,
        });
    }
    Ok((ranks, files))
}

fn programs(
    check_in: &CheckIn,
    job: &mut Prepared,
    wire_up: &WireUp,
    events: &StepEvents,
) -> Result<Vec<Program>, Problem> {
    let (plan, common) = (&job.plan, &job.plan.common);
    let defaults = common.pnet.provide(&wire_up.fabrics);
    let rendezvous = wire_up.rendezvous.map(|found| rendezvous::resolve(found, plan, check_in));
    // Providing for a fabric raises our own limit on locked memory.
    let limits = match wire_up.fabrics.is_empty() {
        true => common.limits.clone(),
        false => common.limits.clone().with_own_memlock(),
    };
    let misleading = Vec::from_iter(plan.networks.misleading(&check_in.interfaces));
    let bindings = plan.bindings.on(job.node);

    let (mut programs, mut applied) = (Vec::new(), BTreeSet::new());
    for Located { path, command, libraries, directory, variables, locations } in &mut job.programs {
        let context = pmdl::Context {
            layout: &plan.layout,
            universe: plan.universe,
            restart_count: plan.restart_count,
            max_restarts: plan.max_restarts,
            host: &plan.hosts[job.node.index()],
            run_id: common.models.run_id,
            node_count: plan.hosts.len(),
            rendezvous: rendezvous.as_ref(),
            local_size: bindings.len(),
            gpus_per_rank: bindings[0].gpu.as_ref().map_or(0, |it| it.name().split(',').count()),
            crowded: job.is_crowded,
            is_bound: job.is_bound,
            has_hardware: wire_up.has_hardware,
            misleading: &misleading,
            is_instant_on: common.pnet.is_instant_on,
            is_tuned: common.models.is_tuned,
            flushes_lines: common.models.flushes_lines && common.terminal.is_none(),
            libraries,
            command: &plan.apps[locations[0].app.index()].command,
            directory: directory.as_os_str(),
        };
        applied.extend(environment::add_shared(variables, common, &context, &job.facts, &defaults));
        if let Some(Ok(files)) = &job.crash_files {
            files.add_variables(variables);
        }
        // Each rank gets its own of these.
        let of_gpu = bindings
            .iter()
            .flat_map(|it| &it.gpu)
            .take(1)
            .flat_map(|gpu| &gpu.variables)
            .map(|(name, _)| OsStr::new(name));
        let own = environment::own(plan, locations[0], 0).map(|(name, _)| name);
        for name in of_gpu.chain(own).chain(common.models.error_file_variable().map(OsStr::new)) {
            variables.remove(name);
        }
        let program = Program::new(path, command, &*variables, directory).map(|it| {
            it.with_limits(limits.clone())
                .with_memory(common.memory.clone())
                .with_umask(common.umask)
        });
        programs.push(program.map_err(|error| Problem::RankSetup(error.to_string()))?);
    }
    if common.reports_defaults {
        let settings = applied.iter().map(|(name, value)| format!("{name}={}", value.display()));
        events.report(RunUp::Defaults(settings.collect()));
    }
    Ok(programs)
}
