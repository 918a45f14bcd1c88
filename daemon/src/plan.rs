//! A job as the head hands it to all nodes. Each derives its own ranks from it.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pfexec::stdio::TerminalSize;
use rmaps::{Binding, Bindings, JobId, Layout, NodeId, Rank, Topology};
use serde::{Deserialize, Serialize};

use crate::protocol::DaemonId;

pub type Variables = Vec<(OsString, OsString)>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub job: JobId,
    /// The job's name in PMIx and PMI. Libraries derive names of shared memory from it.
    pub namespace: String,
    pub layout: Arc<Layout>,
    pub bindings: Bindings,
    /// For each node, its daemon and its name.
    pub daemons: Vec<DaemonId>,
    pub hosts: Arc<[String]>,
    pub apps: Vec<App>,
    pub stdin: Stdin,
    pub common: Common,
}

/// What all of a job's programs have in common, wherever they are placed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Common {
    /// The launcher's variables that hold on any host.
    pub environment: Variables,
    pub umask: u32,
    /// Ranks write to terminals of this size, or else to pipes.
    pub terminal: Option<TerminalSize>,
    /// A rank's standard error is its standard output.
    pub merges_streams: bool,
    pub models: pmdl::Models,
    pub pmix: pmix::Config,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct App {
    /// Never empty.
    pub command: Vec<OsString>,
    /// Where to look for the program before `PATH`.
    pub search: Option<OsString>,
    pub directory: Directory,
    /// From `-x` and `--mca`.
    pub variables: Variables,
}

/// An absolute path. It is no `PathBuf`, which serde takes only if it is UTF-8.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Directory {
    /// The launcher's own. Where it is missing, ranks start at home.
    Inherited(OsString),
    Required(OsString),
}

/// Who reads the launcher's standard input, and how.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stdin {
    Nobody,
    /// A rank on the launcher's machine gets the file itself.
    Direct(Rank),
    Forwarded(Rank),
    Everybody,
}

impl Plan {
    pub fn node_of(&self, daemon: DaemonId) -> Option<NodeId> {
        self.daemons.iter().position(|&it| it == daemon).map(|node| NodeId(node as u32))
    }

    /// A name by which all of the job's nodes know that of rank 0.
    pub fn leader(&self) -> &str {
        let seat = self.layout.seat(Rank(0)).filter(|_| self.hosts.len() > 1);
        seat.map_or("localhost", |seat| &self.hosts[seat.node.index()])
    }

    /// The job for the server on `node`, where its programs run in `directories`.
    pub fn job_info(
        &self,
        node: NodeId,
        topology: &Topology,
        directories: Vec<PathBuf>,
        session: &Path,
    ) -> pmix::JobInfo {
        let app =
            |(app, directory): (&App, _)| pmix::App { command: app.command.clone(), directory };
        let locality = |Binding { cpus, .. }: &Binding| {
            (!cpus.is_empty()).then(|| pmix::Locality {
                cpus: topology.os_numbers(cpus).to_string(),
                objects: topology.locality(cpus),
            })
        };
        pmix::JobInfo {
            localities: self.bindings.on(node).iter().map(locality).collect(),
            config: self.common.pmix.clone(),
            namespace: self.namespace.clone(),
            layout: self.layout.clone(),
            hosts: self.hosts.clone(),
            apps: self.apps.iter().zip(directories).map(app).collect(),
            node,
            session: session.to_owned(),
        }
    }
}
