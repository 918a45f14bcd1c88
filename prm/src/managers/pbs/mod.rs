//! PBS and Torque: the allocation from the node file, and daemons through their task manager, TM.

mod nodes;
pub mod tm;

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use mca::{Component, Param};
use pfexec::Children;

use self::nodes::Node;
use crate::plm::bootstrap::OWN_BINARY;
use crate::plm::starter::{Launch, PerHost, Starter};
use crate::plm::{Method, Pending};
use crate::scheduler::{Context, Detect};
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
    // Each line is one slot.
    let (text, source) = context.file("PBS_NODEFILE", MARKER)?;
    let allocation =
        Allocation::from_scheduler(source.clone(), text.split_whitespace().map(|name| (name, 1)))?;
    let scheduler = Scheduler::new(allocation, context.text(MARKER));
    if !cfg!(feature = "plm-tm") {
        return Ok(Some(scheduler));
    }
    let homes = ["PBS_MOM_HOME", "PBS_HOME"].into_iter().filter_map(|key| configured(context, key));
    let original = nodes::original_file(homes, &context.text(MARKER).unwrap_or_default())
        .filter(|(_, original)| *original != text);
    let hosts = scheduler.allocation.hosts.iter().map(|host| host.name.as_str());
    let nodes =
        nodes::find(original.as_ref().map_or(&text, |(_, text)| text), hosts).map_err(|host| {
            Error::malformed(source, format!("{host} is not one of the job's hosts"))
        })?;
    let prefix = configured(context, "PBS_EXEC");
    let chosen = context.settings.get(&LIBRARY)?.value;
    let installed = prefix.iter().flat_map(|prefix| {
        ["lib", "lib64"].map(|folder| prefix.join(folder).join(SONAMES[0]).into())
    });
    let library = chosen
        .or_else(|| installed.chain(SONAMES.map(OsString::from)).find(|name| tm::loads(name)));
    Ok(Some(match library {
        Some(library) => scheduler.with_starter(STARTER.name, TaskManager { library, nodes }),
        None => {
            let installed =
                prefix.map(|prefix| prefix.join("bin/pbs_tmrsh")).filter(|path| path.exists());
            let tmrsh = installed.map_or_else(|| "pbs_tmrsh".into(), PathBuf::into_os_string);
            // pbs_tmrsh also takes line numbers for node ids, so it needs the original file.
            let mut prefix_command = Vec::new();
            if let Some((path, _)) = original {
                let mut assignment = OsString::from("PBS_NODEFILE=");
                assignment.push(path);
                prefix_command.extend(["env".into(), assignment]);
            }
            prefix_command.push(tmrsh);
            let command =
                move |host: &str| [&prefix_command[..], &[(&nodes[host].name).into()]].concat();
            scheduler.with_starter(STARTER.name, PerHost(command, |_| None))
        }
    }))
}

/// A directory from PBS's configuration, such as `PBS_EXEC`. These are not in a job's environment.
fn configured(context: &Context<'_>, key: &str) -> Option<PathBuf> {
    let text =
        mca::text::read(context.path("PBS_CONF_FILE").unwrap_or("/etc/pbs.conf".as_ref())).ok()?;
    text.lines()
        .rev()
        .find_map(|line| line.trim().strip_prefix(key)?.strip_prefix('='))
        .map(PathBuf::from)
}

struct TaskManager {
    library: OsString,
    nodes: HashMap<String, Node>,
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
        command.extend(hosts.iter().map(|host| format!("{}:{host}", self.nodes[host].id).into()));
        let launch = Launch {
            command,
            hosts: hosts.to_vec(),
            environment: None,
            parse_failure: tm::parse_failure,
        };
        Box::pin(async { Ok(vec![launch]) })
    }

    fn takes_ticket_on_stdin(&self) -> bool {
        true
    }
}
