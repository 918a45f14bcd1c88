//! Grid Engine, with daemons through `qrsh -inherit`.

use std::ffi::OsString;

use mca::Component;

use crate::plm::Method;
use crate::plm::starter::PerHost;
use crate::scheduler::{Context, Detect};
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> =
    Component::new("gridengine", "A Grid Engine job", detect);
pub(crate) static STARTER: Component<Method> =
    Component::new("gridengine", "qrsh -inherit", Method::Scheduler);

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    // A job without a parallel environment has one host, and no file.
    let is_parallel = context.path("PE").or(context.path("PE_HOSTFILE")).is_some();
    let Some(root) =
        context.path("SGE_ROOT").filter(|_| is_parallel && context.path("JOB_ID").is_some())
    else {
        return Ok(None);
    };
    let (text, source) = context.file("PE_HOSTFILE", "PE")?;
    let mut counts = Vec::new();
    for (number, line) in (1..).zip(text.lines()) {
        // A line holds a host and its slots. The queue and the binding after them are not used.
        let mut words = line.split_whitespace();
        let Some(name) = words.next() else { continue };
        let slots = words.next().and_then(|count| count.parse().ok());
        counts.push((
            name,
            slots.ok_or_else(|| {
                Error::malformed(format!("{source}:{number}"), "expected a host and its slots")
            })?,
        ));
    }
    let scheduler =
        Scheduler::new(Allocation::from_scheduler(source, counts)?, context.text("JOB_ID"));
    if !cfg!(feature = "plm-gridengine") {
        return Ok(Some(scheduler));
    }
    let qrsh: OsString = context
        .path("ARC")
        .map_or_else(|| "qrsh".into(), |arch| root.join("bin").join(arch).join("qrsh").into());
    let command = move |host: &str| {
        [qrsh.clone()]
            .into_iter()
            .chain(["-inherit", "-nostdin", "-noshell", "-V", host].map(Into::into))
            .collect()
    };
    Ok(Some(scheduler.with_starter(STARTER.name, PerHost(command, parse_failure))))
}

/// Finds the host in qrsh's `... execution daemon on host "n2" didn't accept task`. That line gives
/// no cause, so the usual causes are returned with the host.
fn parse_failure(line: &str) -> Option<(&str, &str)> {
    let (_, host) = line.trim().strip_suffix("\" didn't accept task")?.rsplit_once('"')?;
    let text = "Grid Engine did not accept the task: it needs a free slot on the host, \
        and control_slaves TRUE in the parallel environment";
    Some((host, text))
}
