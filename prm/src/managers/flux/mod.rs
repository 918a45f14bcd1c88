//! Flux: the allocation from its `flux` command, and daemons through `flux exec`.
//!
//! `flux batch` and `flux alloc` start a Flux instance that belongs to the user, and the allocation is
//! that whole instance. In a task of `flux run`, it is the task's job. No variable lists the hosts.

mod resources;

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, io};

use mca::{Component, Environment};
use pfexec::Children;

use self::resources::Node;
use crate::plm::starter::{CALL_ARGUMENT, Launch, Starter};
use crate::plm::{Method, Pending};
use crate::scheduler::{Context, Detect};
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> =
    Component::new("flux", "A Flux instance or job", detect);
pub(crate) static STARTER: Component<Method> =
    Component::new("flux", "flux exec", Method::Scheduler);

const MARKER: &str = "FLUX_URI";
const GPUS: &str = "CUDA_VISIBLE_DEVICES";
/// `flux exec` passes on its own environment, in which these describe the launcher's node.
const WITHHELD: [&str; 3] = ["HOSTNAME", "HOST", "FLUX_JOB_TMPDIR"];

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    // A container often inherits the variable, but does not have the command.
    let has_command =
        || pfexec::locate("flux".as_ref(), context.path("PATH").map(Path::as_os_str), ".".as_ref());
    if context.path(MARKER).is_none() || has_command().is_err() {
        return Ok(None);
    }
    let job = context.text("FLUX_JOB_ID");
    let question = match &job {
        Some(job) => vec!["job", "info", job, "R"],
        // On a login node the variable may lead to the site's own instance, which has every node.
        None if !owns_instance(context)? => return Ok(None),
        None => vec!["resource", "R", "--states=up"],
    };
    let source = format!("flux {}", question.join(" "));
    let nodes = resources::parse(&ask(context, &question)?)
        .map_err(|mistake| Error::malformed(&source, mistake))?;
    let slots = nodes.iter().map(|node| (node.name.as_str(), node.cores));
    let allocation = Allocation::from_scheduler(source, slots)?;
    // An instance that Flux did not start has no job id.
    let id = job.clone().or_else(|| ask(context, &["getattr", "jobid"]).ok());
    let scheduler = Scheduler::new(allocation, id);
    if !cfg!(feature = "plm-flux") {
        return Ok(Some(scheduler));
    }
    Ok(Some(scheduler.with_starter(STARTER.name, Exec::new(job, nodes))))
}

fn owns_instance(context: &Context<'_>) -> Result<bool, Error> {
    Ok(ask(context, &["getattr", "security.owner"])? == nix::unistd::getuid().to_string())
}

/// The output of `flux` with these arguments.
fn ask(context: &Context<'_>, arguments: &[&str]) -> Result<String, Error> {
    let failed = |reason: &str| Error::malformed(format!("flux {}", arguments.join(" ")), reason);
    let mut command = Command::new("flux");
    command.args(arguments).env_clear().envs(context.environment).stdin(Stdio::null());
    let output = command.output().map_err(|error| failed(&error.to_string()))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).trim().into());
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    Err(failed(stderr.trim().lines().last().unwrap_or(&output.status.to_string())))
}

/// Runs one `flux exec` for each host. `flux run` would bring its own PMI server, binding and
/// time-outs, and would wait for free cores.
struct Exec {
    job: Option<String>,
    /// Each host's first node. `flux start --test-size` puts several on one host.
    nodes: HashMap<String, Node>,
}

impl Exec {
    fn new(job: Option<String>, mut nodes: Vec<Node>) -> Self {
        if job.is_some() {
            // With `--jobid`, `flux exec` counts the nodes of that job.
            nodes.iter_mut().zip(0..).for_each(|(node, position)| node.rank = position);
        }
        Self { job, nodes: nodes.into_iter().rev().map(|it| (it.name.clone(), it)).collect() }
    }

    fn launch(&self, host: &str, prun: &Path) -> Launch {
        let node = &self.nodes[host];
        // The launcher's directory may not exist on the node.
        let mut command = Vec::from(["flux", "exec", "--quiet", "--dir=/"].map(OsString::from));
        command.extend(self.job.iter().map(|job| format!("--jobid={job}").into()));
        command.push(format!("--rank={}", node.rank).into());
        command.extend([prun.into(), CALL_ARGUMENT.into(), host.into()]);

        let mut environment = Environment::from_iter(env::vars_os());
        environment.retain(|name, _| !WITHHELD.iter().any(|it| name == it));
        // Flux has set this to the job's GPUs on the launcher's node. Other nodes may have others.
        if let Some(visible) = environment.get_mut(OsStr::new(GPUS))
            && !node.gpus.is_empty()
        {
            *visible = node.gpus.join(",").into();
        }
        let (hosts, environment) = (vec![host.into()], Some(environment));
        Launch { command, hosts, environment, parse_failure: |_| None }
    }
}

impl Starter for Exec {
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        _: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>> {
        Box::pin(async move { Ok(hosts.iter().map(|host| self.launch(host, prun)).collect()) })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        true
    }
}
