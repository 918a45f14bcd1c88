//! PBS and Torque: the allocation from the node file, and daemons through their task manager, TM.

pub mod tm;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use mca::{Component, Param};
use pfexec::Children;

use crate::allocation::{Context, Detect};
use crate::hosts::expand_names;
use crate::plm::bootstrap::OWN_BINARY;
use crate::plm::starter::{Launch, PerHost, Starter};
use crate::plm::{Method, Pending};
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> =
    Component::new("pbs", "A PBS or Torque job", detect);
pub(crate) static STARTER: Component<Method> =
    Component::new("tm", "PBS's task manager, or pbs_tmrsh", Method::Scheduler)
        .with(&[&LIBRARY.declaration]);

static LIBRARY: Param<Option<OsString>> = Param::new(
    "plm_tm_library",
    "",
    "The library with the TM interface, if it is not where PBS or Torque put it",
);

const MARKER: &str = "PBS_JOBID";
const SONAMES: [&str; 2] = ["libpbs.so.0", "libtorque.so.2"];

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    if context.path(MARKER).and(context.path("PBS_ENVIRONMENT")).is_none() {
        return Ok(None);
    }
    // Each line is one slot, and its number is that slot's node id in TM.
    let (text, source) = context.file("PBS_NODEFILE", MARKER)?;
    let allocation = Allocation::granted(source, text.split_whitespace().map(|name| (name, 1)))?;
    let scheduler = Scheduler::new(allocation, context.text(MARKER));
    if !cfg!(feature = "plm-tm") {
        return Ok(Some(scheduler));
    }
    let mut node_ids = HashMap::new();
    for (id, line) in text.split_whitespace().enumerate() {
        let names = expand_names(line).into_iter().flatten();
        names.for_each(|name| _ = node_ids.entry(name).or_insert(id));
    }
    let prefix = installation(context);
    let chosen = context.settings.get(&LIBRARY)?.value;
    let installed = prefix.iter().flat_map(|prefix| {
        ["lib", "lib64"].map(|folder| prefix.join(folder).join(SONAMES[0]).into())
    });
    let library = chosen
        .or_else(|| installed.chain(SONAMES.map(OsString::from)).find(|name| tm::loads(name)));
    Ok(Some(match library {
        Some(library) => scheduler.starting_with(STARTER.name, TaskManager { library, node_ids }),
        None => {
            let installed =
                prefix.map(|prefix| prefix.join("bin/pbs_tmrsh")).filter(|path| path.exists());
            let tmrsh = installed.map_or_else(|| "pbs_tmrsh".into(), PathBuf::into_os_string);
            scheduler.starting_with(
                STARTER.name,
                PerHost(move |host: &str| vec![tmrsh.clone(), host.into()]),
            )
        }
    }))
}

/// `PBS_EXEC`, which is in PBS's configuration and not in a job's environment.
fn installation(context: &Context<'_>) -> Option<PathBuf> {
    let text =
        mca::text::read(context.path("PBS_CONF_FILE").unwrap_or("/etc/pbs.conf".as_ref())).ok()?;
    text.lines().rev().find_map(|line| line.trim().strip_prefix("PBS_EXEC=")).map(PathBuf::from)
}

struct TaskManager {
    library: OsString,
    node_ids: HashMap<String, usize>,
}

impl Starter for TaskManager {
    fn launches<'a>(
        &'a self,
        hosts: &'a [String],
        prun: &'a Path,
        _: &'a Children,
    ) -> Pending<'a, io::Result<Vec<Launch>>> {
        let mut command =
            vec![OWN_BINARY.into(), tm::HELPER_ARGUMENT.into(), self.library.clone(), prun.into()];
        command.extend(hosts.iter().map(|host| format!("{}:{host}", self.node_ids[host]).into()));
        let launch = Launch { command, hosts: hosts.to_vec(), keeps: |_| true, blames: tm::blames };
        Box::pin(async { Ok(vec![launch]) })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        true
    }
}
