//! Turning options, parameters and the scheduler's allocation into a [`Launch`].

pub(crate) mod catalog;
mod container;
mod debugging;
mod demands;
mod explain;
mod farm;
mod host_lists;
mod inner_launch;
mod mistakes;
mod parameters;
mod programs;
mod restarts;
mod sharing;
mod shipping;
pub(crate) mod timer;

use std::ffi::{OsStr, OsString};
use std::io::{self, IsTerminal};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use daemon::router::Root;
use mca::{Environment, Settings};
use nix::sys::stat::{Mode, umask};
use pfexec::Signal;
use pfexec::stdio::TerminalSize;
use prm::{Scheduler, plm};
use protocol::{Common, FARM_VARIABLE, LoginConfig};
use rmaps::pgpu::Search;

pub use self::debugging::{TableUse, TerminalUse};
use self::demands::demands;
use self::farm::Draft;
pub use self::farm::FarmFiles;
use self::host_lists::Sources;
pub use self::mistakes::{Error, Note};
pub(crate) use self::parameters::Parameters;
use crate::cli;
use crate::dvm::Dvm;
use crate::join::{self, Index, Meeting, Secret};
use crate::request::{Allocation, ClusterConfig, JobRequest, Policy, Readers, RunRequest};
use crate::ui::console::Style;
use crate::ui::plog;

/// All three peers honour it.
const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";
const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);

/// All that one prun command needs in order to start.
pub struct Launch {
    pub cluster: ClusterConfig,
    pub request: RunRequest,
    pub began: Instant,
    pub startup: DaemonStartup,
    pub clock: Option<prm::Clock>,
    pub alarm: Option<Alarm>,
    pub(crate) outputs: Outputs,
    pub notes: Vec<Note>,
    /// Which dialect was chosen and why, if the user wants to know.
    pub dialect: Option<String>,
    /// The connection to the DVM or the farm on which the job runs.
    pub(crate) other_head: Option<UnixStream>,
    pub farm: Option<FarmFiles>,
    /// Set if the command is one of several copies that join.
    pub(crate) meeting: Option<Meeting>,
    /// Why the files to ship cannot be sent. That matters only if this copy turns out to be node 0.
    pub(crate) missing_files: Option<Error>,
    /// This process is a DVM with this name.
    pub dvm_name: Option<String>,
    /// `None` if the command keeps no table of its ranks.
    pub table: Option<TableUse>,
    /// The command that `--gdb` runs for each rank.
    pub debugger: Option<Vec<OsString>>,
}

/// How daemons are started, and linked to.
pub struct DaemonStartup {
    pub launcher: plm::Launcher,
    pub tree: plm::Tree,
    pub policy: pnet::LinkPolicy,
    pub places: pfexec::Places,
    /// For relays, which log in as the launcher would.
    pub settings: Settings,
}

impl DaemonStartup {
    pub fn router(&self) -> Root {
        let (settings, take_over) = (self.settings.clone(), self.launcher.take_over);
        Root::new(
            LoginConfig { settings, fanout: self.tree.fanout, take_over },
            self.tree.orphan_timeout,
        )
    }
}

/// Where and how prun writes.
pub(crate) struct Outputs {
    pub style: Style,
    pub log: plog::Log,
    pub report: Option<PathBuf>,
    /// For prun's process id.
    pub pid_file: Option<PathBuf>,
    /// For the address at which PMIx tools reach the run.
    pub uri_file: Option<PathBuf>,
    pub shipment: Option<ship::Shipment>,
    pub terminals: Option<TerminalUse>,
}

/// A signal for the ranks, `lead` before the allocation ends.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    pub signal: Signal,
    pub lead: Duration,
    pub clock: prm::Clock,
}

impl Launch {
    /// The launch of a DVM.
    pub fn of_dvm(
        name: &OsStr,
        options: &[OsString],
        environment: Environment,
    ) -> Result<Self, Error> {
        let began = Instant::now();
        let mut parsed = cli::parse_for_dvm(options, &environment)?;
        (parsed.options.keep_going, parsed.options.stdin) = (true, Some(Readers::None));
        let mut launch = Self::from_options(parsed, environment, None, began)?;
        (launch.cluster.is_dvm, launch.request.policy.timeout) = (true, None);
        (launch.dvm_name, launch.table) = (Some(name.display().to_string()), None);
        Ok(launch)
    }

    /// `called_as` is the name under which prun was started.
    pub fn new(
        called_as: &OsStr,
        arguments: Vec<OsString>,
        mut environment: Environment,
    ) -> Result<Self, Error> {
        let began = Instant::now();
        if let Some(address) = environment.get(OsStr::new(FARM_VARIABLE)) {
            let mut own = environment.clone();
            prm::forget_share(&mut own);
            let parsed = cli::parse(called_as, arguments.clone(), &own)?;
            if inner_launch::is_possible(&parsed.options) && !container::is_option(&parsed.settings)
            {
                return Self::from_options(parsed, own, Some(address), began);
            }
            prm::forget_count_for_all_hosts(&mut environment);
        }
        Self::from_options(
            cli::parse(called_as, arguments, &environment)?,
            environment,
            None,
            began,
        )
    }

    /// There is a `farm_address` if this is an inner launch.
    fn from_options(
        cli::Parsed { mut options, mut settings, installed }: cli::Parsed,
        mut environment: Environment,
        farm_address: Option<&OsString>,
        began: Instant,
    ) -> Result<Self, Error> {
        // No rank may get it, not even with `-x`.
        let secret = environment.remove(OsStr::new(Secret::VARIABLE));
        timer::update(options.timeout);
        let keep_going = options.keep_going || !settings.get(&pfexec::END_ON_FAILURE)?.value;
        let farm = Draft::take(&mut options, &settings, &environment)?;
        let is_in_farm = farm.is_some() || farm_address.is_some();
        let debugging = debugging::resolve(&mut options, &environment, is_in_farm)?;
        // In all of these cases the daemons must outlive the loss of a node.
        if options.keep_going || farm.is_some() || restarts::may_lose_nodes(&options) {
            let name = pfexec::END_ON_FAILURE.declaration.name;
            settings.add_option(mca::Entry::from_option("--keep-going", name, "false")?);
        }
        let container = container::select(&mut settings, &environment)?;
        if options.dvm.is_some() && container::is_option(&settings) {
            return Err(Error::ContainerForDvm);
        }
        if options.topology.is_some() && !options.views.dry_run {
            return Err(Error::TopologyForReal);
        }
        let Parameters { settings, installed, routes } = Parameters::new(settings, installed)?;
        let mut notes: Vec<_> = routes.doubts.iter().cloned().map(Note::Parameter).collect();
        // An inner launch gets its hosts from the farm, and needs a scheduler only to tell the time.
        let needs_scheduler = farm_address.is_none() || options.signal.is_some();
        let detect = || {
            Scheduler::detect(&settings, &installed, &environment, |plugin| {
                notes.push(Note::Plugin(plugin))
            })
        };
        let scheduler = needs_scheduler.then(detect).transpose()?.flatten();
        let mut placement = rmaps::Policy::select(&settings)?;
        let default_hostfile = prm::default_hostfile(&settings)?;
        let surroundings = cli::Surroundings {
            has_hosts: scheduler.is_some()
                || default_hostfile.is_some()
                || options.default_hosts.is_some()
                || placement.file.is_some(),
            has_daemons: options.dvm.is_some() || farm_address.is_some(),
            is_farm: farm.is_some(),
        };
        let meeting = options.find_meeting(surroundings, secret, &environment)?;
        if meeting.is_some() && container.is_some() {
            return Err(join::Error::Container.into());
        }
        let joined = meeting.as_ref().map(Meeting::allocation);
        // With assumed hardware, no other node takes part.
        let meeting = meeting.filter(|_| options.topology.is_none());
        notes.extend(options.ignored.drain(..).map(Note::Unserved));
        options.binding.apply(&mut placement);
        // The slots of a DVM or a farm are a limit in every dialect, since many jobs share them.
        let shares_daemons = options.dvm.is_some() || is_in_farm;
        if !shares_daemons {
            options.dialect.adjust_placement(&mut placement);
        }
        options.views.xml = options.style.xml.is_some();
        options.views.bindings |= placement.reports_bindings;
        notes.extend(placement.wants_device_distance.then_some(Note::Distance));
        let allocation_id = scheduler.as_ref().and_then(|it| it.id.as_deref());
        let dvm =
            options.dvm.take().map(|name| Dvm::find(name.as_deref(), allocation_id)).transpose()?;
        let dvm_name = dvm.as_ref().map(|it| it.description.name.clone());
        let (of_other_head, other_head) = match farm_address {
            Some(address) => {
                Some(inner_launch::get_slots(address, &mut options, &mut placement, &mut notes)?)
            }
            None => dvm.map(|dvm| (dvm.allocation(), dvm.stream)),
        }
        .unzip();
        let sources = Sources {
            granted: joined
                .as_ref()
                .or(of_other_head.as_ref())
                .or(scheduler.as_ref().map(|it| &it.allocation)),
            default_hostfile,
            default_hosts: options.default_hosts.as_deref(),
            policy: &placement,
        };
        let (hosts, mut demands) = demands(&options, &sources, &mut notes)?;
        if hosts.iter().any(|it| it.host.slots.stated().is_none()) {
            notes.extend(options.ignored_default_slots.take().map(Note::Unserved));
        }
        let starter = scheduler.as_ref().filter(|_| joined.is_none());
        let launcher = plm::Launcher::select(&settings, starter, container)?;

        let mut apps = programs::apps(&options, &settings, &routes, &environment, &mut notes)?;
        let may_join_node_0 = meeting.as_ref().is_some_and(|it| it.index != Index::Fixed(0));
        let (shipment, missing_files) =
            match shipping::select(&options, &settings, &environment, &mut apps) {
                Err(error @ (Error::Shipping(ship::Error::Unreadable(..)) | Error::Preload(_)))
                    if may_join_node_0 =>
                {
                    (None, Some(error))
                }
                shipment => (shipment?, None),
            };
        for (demand, app) in demands.apps.iter_mut().zip(&apps) {
            let per_task = scheduler.as_ref().and_then(|it| it.cpus_per_task);
            demand.threads = programs::threads(app, &environment).max(per_task).unwrap_or(1);
        }
        let cpus = demands
            .apps
            .iter()
            .try_fold(0, |sum: u32, app| sum.checked_add(app.ranks?.checked_mul(app.threads)?));
        let own_daemon = launcher.needs_own_daemon(&settings, hosts.len(), cpus)?;
        let timeout = match (options.timeout, environment.get(OsStr::new(TIMEOUT_VARIABLE))) {
            // Hydra takes a negative value as no limit.
            (None, Some(value))
                if !value.is_empty() && !value.as_encoded_bytes().starts_with(b"-") =>
            {
                Some(cli::seconds(value).map_err(|expected| cli::Error::BadValue {
                    option: TIMEOUT_VARIABLE.into(),
                    value: value.display().to_string(),
                    expected,
                })?)
            }
            (timeout, _) => timeout,
        };
        pfexec::FRAMEWORK.best(&settings)?;
        pnet::pif::FRAMEWORK.best(&settings)?;
        daemon::pstat::FRAMEWORK.best(&settings)?;
        let log = plog::Log::select(&settings)?;
        let is_plain = !shares_daemons && meeting.is_none();
        let sharing = (placement.avoids_busy_slots && is_plain && !options.views.dry_run)
            .then(|| sharing::detect(scheduler.as_ref(), &environment));
        let restarts = restarts::policy(&options, &settings)?;
        // A node that has joined cannot get a new parent, so a job that outlives nodes has no relays.
        let is_flat = meeting.is_some() && (keep_going || restarts.max > 0);
        let tree = if is_flat { plm::Tree::FLAT } else { launcher.tree(hosts.len()) };
        notes.extend((options.spare_nodes > 0 && restarts.max == 0).then_some(Note::IdleSpares));
        let common = Common {
            environment: pmdl::forwarded(environment, &settings)?,
            umask: current_umask(),
            limits: pfexec::Limits::select(&settings)?,
            terminal: TerminalSize::for_ranks(&settings)?
                .filter(|_| options.style.files[0].is_none()),
            merges_streams: options.style.merges,
            line_timeout: settings.get(&pfexec::LINE_TIMEOUT)?.value,
            signals_ranks_only: settings.get(&pfexec::SIGNAL_RANKS_ONLY)?.value,
            models: pmdl::Models::select(&settings)?,
            pmix: pmix::Config::select(&settings)?,
            pnet: pnet::Config::select(&settings)?,
            sensors: daemon::psensor::select(&settings, options.hang_timeout)?,
            debugging: debugging.plan,
            reports_usage: options.views.usage
                || options.views.statuses
                || options.report.is_some()
                || farm_address.is_some(),
            traces_crashes: options.wants_stacks,
            reports_defaults: options.views.defaults,
            relocation: shipment.as_ref().map(|it| it.relocation.clone()),
            wrappers: options.wrappers,
            numbers_names: options.numbers_names,
            memory: options.binding.memory,
        };
        let dialect = options.views.defaults.then(|| options.dialect.to_string());
        let mut job = JobRequest {
            gpus: placement
                .counts_gpus()
                .then(|| Search::select(&settings, apps[0].variables.clone()))
                .transpose()?,
            apps,
            demands,
            placement,
            stdin: options.stdin.unwrap_or(if farm.is_some() {
                Readers::None
            } else {
                Readers::Some((0..1).into())
            }),
            common,
            parent: None,
        };
        let farm_policy =
            farm.as_ref().map(|it| it.policy(&mut job, &hosts, &settings)).transpose()?;
        let cluster = ClusterConfig {
            hosts: hosts.into(),
            is_dvm: farm.is_some(),
            own_daemon,
            assumed: options.topology,
            launch_timeout: options.launch_timeout.unwrap_or(DEFAULT_LAUNCH_TIMEOUT),
            cut_timeout: launcher.link_timeout + tree.orphan_timeout.unwrap_or_default(),
            is_interactive: options.launch_timeout.is_none() && io::stderr().is_terminal(),
            min_joined: meeting.as_ref().map(|it| it.min_nodes),
        };
        let policy = Policy {
            timeout: timeout.filter(|it| !it.is_zero()),
            run_timeout: options.run_timeout.filter(|it| !it.is_zero()),
            hang_timeout: options.hang_timeout,
            launch_timeout: cluster.launch_timeout,
            grace: options.grace.unwrap_or(DEFAULT_GRACE),
            keep_going,
            restarts,
            has_output_files: options.style.files.iter().any(Option::is_some)
                || options.style.xml.is_some(),
            wants_stacks: options.wants_stacks,
            wants_tool_address: options.uri_file.is_some(),
            log_channels: log.channels(),
            allocation: scheduler.as_ref().map(|it| Allocation {
                id: it.id.clone(),
                hosts: it.allocation.hosts.iter().map(|host| host.name.clone()).collect(),
            }),
            dvm: dvm_name,
            sharing,
            views: options.views,
            farm: farm_policy.map(Into::into),
            is_in_farm: farm_address.is_some(),
            shipping: shipment.as_ref().map(Into::into),
        };
        let clock = scheduler.and_then(|it| it.clock);
        let alarm = options
            .signal
            .map(|(signal, lead)| {
                clock.map(|clock| Alarm { signal, lead, clock }).ok_or(Error::NoClock)
            })
            .transpose()?;
        let startup = DaemonStartup {
            launcher,
            tree,
            policy: pnet::LinkPolicy::select(&settings)?,
            places: pfexec::Places::select(&settings)?,
            settings,
        };
        notes.retain(|_| !options.style.is_quiet);
        let cli::Options { style, report, pid_file, uri_file, .. } = options;
        Ok(Self {
            request: RunRequest { hosts: cluster.hosts.clone(), job: job.into(), policy },
            cluster,
            began,
            startup,
            clock,
            alarm,
            outputs: Outputs {
                shipment,
                style,
                log,
                report,
                pid_file,
                uri_file,
                terminals: debugging.terminals,
            },
            table: (!is_in_farm).then_some(debugging.table),
            debugger: debugging.debugger,
            notes,
            dialect,
            other_head,
            farm: farm.map(|it| it.files),
            meeting,
            missing_files,
            dvm_name: None,
        })
    }
}

/// The umask can only be read by setting it.
fn current_umask() -> u32 {
    let mask = umask(Mode::empty());
    umask(mask);
    mask.bits()
}
