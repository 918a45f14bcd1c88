//! Deciding whether a command is one of several copies that join, and how it finds the others.
//!
//! Options come first, and the platform fills in what they leave open. A command that has hosts to start
//! on starts them itself, unless something shows that it runs on each node.

use std::ffi::OsString;
use std::path::PathBuf;

use mca::Environment;

use super::options::{NodeCount, Options};
use super::platform::{DEFAULT_PORT, Platform, is_beside_terminal, variable};
use super::torchrun::{self, is_loopback};
use super::torchrun_options::TorchrunOptions;
use crate::join::{Error, Identity, Index, Meeting, Point, Secret};

/// Node 0 keeps a connection to each node.
const MAX_NODES: u32 = 65_536;
/// torchrun's default for `--master-port`.
const DEFAULT_MASTER_PORT: u16 = 29500;
/// The variables in which prun, Open MPI and Hydra tell a rank the size of its job.
const SIZE_VARIABLES: [&str; 3] = ["PRUN_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"];

/// What the command could run on, apart from the hosts in its options.
#[derive(Clone, Copy)]
pub struct Surroundings {
    /// There is an allocation or a default hostfile.
    pub has_hosts: bool,
    /// The job runs on a DVM, or inside a task of a farm.
    pub has_daemons: bool,
    pub is_farm: bool,
}

impl Options {
    /// `None` unless the command is one of several copies. `secret` is the value of [`Secret::VARIABLE`].
    pub fn find_meeting(
        &mut self,
        surroundings: Surroundings,
        secret: Option<OsString>,
        environment: &Environment,
    ) -> Result<Option<Meeting>, Error> {
        let meeting = match self.evidence_of_copies(surroundings, environment)? {
            Some((evidence, platform)) => {
                Some(self.meeting(evidence, platform, secret, environment)?)
            }
            None => None,
        };
        torchrun::choose_address(self, meeting.as_ref().map(|it| &it.point), environment);
        Ok(meeting)
    }

    /// The files that may hold a secret.
    pub fn secret_files(&self, environment: &Environment) -> Vec<PathBuf> {
        self.torchrun.secret_file.iter().cloned().chain(Secret::path_in_home(environment)).collect()
    }

    /// What shows that the command runs on each node, and the platform that has started it there.
    fn evidence_of_copies(
        &mut self,
        Surroundings { has_hosts, has_daemons, is_farm }: Surroundings,
        environment: &Environment,
    ) -> Result<Option<(String, Option<Platform>)>, Error> {
        let (is_torchrun, range) = (self.dialect.is_torchrun(), self.node_range());
        if self.torchrun.is_for_one_node || range.is_some_and(|(_, max)| max == 1) {
            return match (self.torchrun.node_rank, self.nodes) {
                (None | Some(0), _) => Ok(None),
                (Some(index), Some(NodeCount::AtMost(_))) if !self.torchrun.is_standalone => {
                    Err(Error::NoCount(format!("--node-rank {index}")))
                }
                (Some(index), _) => {
                    Err(Error::IndexTooLarge { origin: "--node-rank".into(), index, count: 1 })
                }
            };
        }
        let names_hosts =
            self.programs.iter().any(|it| !it.hosts.is_empty() || it.hostfile.is_some());
        let starts_hosts = names_hosts || has_daemons || is_farm;
        // `AtMost` comes from Open MPI's `--max-vm-size`, and not from `--nnodes`.
        let has_count = range.is_some() && !matches!(self.nodes, Some(NodeCount::AtMost(_)));
        let is_alone = !starts_hosts && !has_hosts;
        if is_alone && has_count && !is_torchrun {
            self.torchrun.read_kubeflow_variables(environment)?;
        }
        let TorchrunOptions { node_rank, endpoint, master_address, .. } = &self.torchrun;
        let option = endpoint.as_ref().map(|_| "--rdzv-endpoint");
        let option = option.or(master_address.as_ref().map(|_| "--master-addr"));
        // Without torchrun's dialect, an address has no other meaning.
        let is_explicit = node_rank.is_some() || (option.is_some() && !is_torchrun);
        let is_allowed = is_explicit || has_count || is_torchrun;
        if !is_allowed || (is_farm && !is_explicit) {
            return Ok(None);
        }

        let fits = |srun: &Platform| {
            let is_count = |tasks| range.is_some_and(|(min, max)| (min..=max).contains(&tasks));
            !starts_hosts && srun.count == srun.tasks && srun.tasks.is_some_and(is_count)
        };
        let srun = Platform::srun(environment).filter(|it| is_explicit || is_torchrun || fits(it));
        // Task 0 takes such a command for a typed one, and starts all nodes.
        if srun.is_some() && !is_explicit && is_beside_terminal(environment) {
            return Err(Error::BesideTerminal);
        }
        let other = || {
            let platform = Platform::htcondor(environment);
            let platform =
                platform.or_else(|| Platform::kubernetes(environment, node_rank.is_some()));
            platform.filter(|it| is_explicit || has_count || it.count.is_some())
        };
        let platform = srun.or_else(|| (is_alone || is_explicit).then(other)?);

        let is_several = |name| variable(environment, name).is_some_and(|count| count != "1");
        let is_rank = SIZE_VARIABLES.into_iter().any(is_several);
        let can_run_alone =
            matches!(range, Some((1, _))) && self.torchrun.meeting_host().is_some_and(is_loopback);
        let evidence = match (node_rank, &platform, option) {
            (Some(index), ..) => format!("--node-rank {index}"),
            (_, Some(platform), _) => platform.origin.into(),
            (.., Some(option)) if has_count && is_rank => {
                format!("{option} under another launcher")
            }
            (.., Some(option)) if is_explicit || (has_count && is_alone && !can_run_alone) => {
                option.into()
            }
            _ => return Ok(None),
        };
        if starts_hosts { Err(Error::HasHosts(evidence)) } else { Ok(Some((evidence, platform))) }
    }

    fn meeting(
        &mut self,
        evidence: String,
        platform: Option<Platform>,
        secret: Option<OsString>,
        environment: &Environment,
    ) -> Result<Meeting, Error> {
        let of_platform = platform.as_ref().and_then(|it| it.count);
        let range = self.node_range().or(of_platform.map(|count| (count, count)));
        let (min_nodes, mut max_nodes) = range.ok_or_else(|| Error::NoCount(evidence.clone()))?;
        // srun's tasks are all the nodes, unless several steps make up the job.
        let tasks = platform.as_ref().and_then(|it| it.tasks);
        let has_all = tasks.or(of_platform).is_none_or(|count| count >= min_nodes);
        match tasks {
            Some(tasks) if tasks > max_nodes => {
                return Err(Error::TooManyTasks { tasks, count: max_nodes });
            }
            _ if has_all => max_nodes = max_nodes.min(tasks.or(of_platform).unwrap_or(max_nodes)),
            _ => {}
        }
        if max_nodes > MAX_NODES {
            return Err(Error::TooManyNodes(MAX_NODES));
        } else if self.spare_nodes > 0 {
            return Err(Error::Spares);
        }
        self.nodes = Some(NodeCount::Between { min: min_nodes, max: max_nodes });

        // Other nodes cannot reach a loopback address, so the platform's address is better.
        let spans_hosts =
            platform.as_ref().is_some_and(|it| it.point.is_some() && it.count != Some(1));
        let is_usable = |point: &Point| {
            !(spans_hosts && matches!(point, Point::Address { host, .. } if is_loopback(host)))
        };
        let given = self.torchrun.meeting_point()?.filter(is_usable);
        let index = match (self.torchrun.node_rank, &platform) {
            // A batch script that writes `--node-rank $SLURM_NODEID` gives 0 to all tasks. torchrun's c10d
            // rendezvous ignores that, and takes any host as the endpoint.
            (None | Some(0), Some(srun)) if tasks.is_some() => match given {
                Some(_) => Index::Any(Some(srun.index)),
                None => Index::Fixed(srun.index),
            },
            (Some(index), _) | (None, &Some(Platform { index, .. })) => Index::Fixed(index),
            (None, None) => Index::Any(None),
        };
        if let Index::Fixed(index) = index
            && index >= max_nodes
        {
            let origin = platform.filter(|_| self.torchrun.node_rank.is_none()).map(|it| it.origin);
            let origin = origin.unwrap_or("--node-rank").into();
            return Err(Error::IndexTooLarge { origin, index, count: max_nodes });
        }
        let (point, id) = platform.map(|it| (it.point, it.id)).unwrap_or_default();
        // Pods of several Jobs may meet at one address, and the name of a Job then differs among them.
        let is_foreign = given.is_some() && of_platform.is_none();
        let job = self.identity(id.filter(|_| has_all && !is_foreign));
        let point = given.or(point).ok_or(Error::NoPoint(evidence))?;
        let secret = match (Secret::given(self.torchrun.secret_file.as_deref(), secret), &point) {
            (Some(given), _) => given?,
            (None, Point::Spool(_)) => Secret::of_spool(),
            (None, _) => Secret::of_home(environment)?,
        };
        Ok(Meeting { min_nodes, max_nodes, index, point, job, secret })
    }

    fn identity(&self, of_platform: Option<String>) -> Identity {
        let command = || {
            let words = self.programs.iter().flat_map(|it| it.exports.iter().chain(&it.command));
            self.exports.iter().chain(words).cloned().collect()
        };
        let id = self.torchrun.id.clone().or(of_platform.map(Into::into));
        let ranks = Vec::from_iter(self.programs.iter().map(|it| (it.ranks, it.ranks_per_node)));
        Identity {
            id: id.map_or_else(command, |id| vec![id]),
            counts: format!("{:?}", (self.node_range(), ranks, self.torchrun.counted_device)),
        }
    }

    /// The least and the most nodes of `--nnodes`.
    fn node_range(&self) -> Option<(u32, u32)> {
        self.nodes.map(|count| match count {
            NodeCount::Exactly(count) | NodeCount::AtMost(count) => (count, count),
            NodeCount::Between { min, max } => (min, max),
        })
    }
}

impl TorchrunOptions {
    /// Kubeflow sets these for torchrun. In that dialect they have been read as options already.
    fn read_kubeflow_variables(&mut self, environment: &Environment) -> Result<(), Error> {
        fn parsed<T: std::str::FromStr>(
            environment: &Environment,
            name: &'static str,
        ) -> Result<Option<T>, Error> {
            let parse = |text: &str| {
                text.parse().map_err(|_| Error::BadValue(name, "a number", text.into()))
            };
            variable(environment, name).map(parse).transpose()
        }
        let text = |name| variable(environment, name).map(str::to_owned);
        self.node_rank = self.node_rank.or(parsed(environment, "PET_NODE_RANK")?);
        self.master_port = parsed(environment, "PET_MASTER_PORT")?;
        self.master_address = text("PET_MASTER_ADDR");
        self.endpoint = self.endpoint.take().or(text("PET_RDZV_ENDPOINT"));
        self.id = self.id.take().or(text("PET_RDZV_ID").map(Into::into));
        Ok(())
    }

    /// Where the options say that node 0 listens. As under torchrun, the endpoint goes first.
    fn meeting_point(&self) -> Result<Option<Point>, Error> {
        let Some(host) = self.meeting_host() else { return Ok(None) };
        let port = match (&self.endpoint, self.endpoint_parts()) {
            (Some(endpoint), Some((_, port))) => {
                let port = port.map_or(Some(DEFAULT_PORT), |it| it.parse().ok());
                // Port 0 is for a job on one node, where torchrun chooses a port.
                port.filter(|&port| !host.is_empty() && (port > 0 || is_loopback(host)))
                    .ok_or_else(|| {
                        Error::BadValue(
                            "--rdzv-endpoint",
                            "HOST:PORT, with a port from 1 to 65535",
                            endpoint.clone(),
                        )
                    })?
            }
            _ => self.master_port.filter(|&port| port > 0).unwrap_or(DEFAULT_MASTER_PORT),
        };
        Ok((port > 0).then(|| Point::Address { host: host.into(), port }))
    }
}
