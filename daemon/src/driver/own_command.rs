//! A node that has joined was started by a prun command of its own. Its ranks get that command's
//! environment and directory, and not those of the launcher.

use std::ffi::OsStr;
use std::path::Path;
use std::sync::Arc;

use protocol::{App, Common, Directory, Plan};
use rmaps::NodeId;

use super::Driver;

pub struct OwnCommand {
    pub apps: Vec<App>,
    pub common: Common,
    /// The same programs, as the launcher's command has them.
    pub head_apps: Vec<App>,
}

impl Driver {
    /// It must be called before the node runs.
    pub fn use_own_command(&self, own: OwnCommand) {
        let session = self.context.session.clone();
        let hostname = self.context.check_in.system.hostname.clone();
        _ = self.context.adapt_plan.set(Box::new(move |plan, node: NodeId| {
            let mut plan = own.adapt(Arc::unwrap_or_clone(plan));
            // The head has given this node another name, since another node has its host name.
            if plan.hosts[node.index()] != hostname {
                separate_shared_memory(&mut plan.common, session.path());
            }
            plan.into()
        }));
    }
}

impl OwnCommand {
    /// Whatever the plan has from the launcher's command is replaced. What a request to spawn has
    /// changed is kept, and so are the paths that lead to shipped files.
    fn adapt(&self, mut plan: Plan) -> Plan {
        let Common { environment, umask, limits, .. } = self.common.clone();
        plan.common = Common { environment, umask, limits, ..plan.common };
        let relocation = plan.common.relocation.as_deref();
        for (index, app) in plan.apps.iter_mut().enumerate() {
            let index = if plan.is_spawned { 0 } else { index };
            let Some((own, head)) = self.apps.get(index).zip(self.head_apps.get(index)) else {
                continue;
            };
            if app.command == head.command {
                app.command.clone_from(&own.command);
                if relocation.is_some() && program_name(own) == program_name(head) {
                    app.command[0].clone_from(&head.command[0]);
                } else {
                    app.search.clone_from(&own.search);
                }
            }
            let is_on_host = match &app.directory {
                Directory::Inherited(_) => relocation.is_none_or(|it| !it.starts_in_copy),
                Directory::Required(path) => {
                    relocation.and_then(|it| it.inside(path.as_ref())).is_none()
                }
                Directory::Session => false,
            };
            if is_on_host && app.directory.path() == head.directory.path() {
                app.directory = own.directory.clone();
            }
            app.variables.retain(|variable| !head.variables.contains(variable));
            app.variables.splice(..0, own.variables.iter().cloned());
        }
        plan
    }
}

fn program_name(app: &App) -> Option<&OsStr> {
    Path::new(app.command.first()?).file_name()
}

/// Two nodes on one machine would use the same files in `/dev/shm`. The user's own values come later in
/// the list, so they still hold.
fn separate_shared_memory(common: &mut Common, directory: &Path) {
    let names = Vec::from_iter(common.models.iter().flat_map(|it| it.shared_memory_variables()));
    common.environment.splice(..0, names.into_iter().map(|name| (name.into(), directory.into())));
}
