//! What the user asked for, checked and typed. Nothing after this looks at options or parameters.

mod demands;
mod host_lists;
mod mistakes;
mod parameters;
mod programs;

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use mca::{Environment, Settings};
use nix::sys::stat::{Mode, umask};
use pfexec::Signal;
use pfexec::stdio::TerminalSize;
use prm::hosts::Host;
use prm::{Origin, Scheduler, plm};
use protocol::{App, Common};
use rmaps::pgpu::Search;
use rmaps::{Pinning, RangeSet, Topology};

pub use self::demands::Demands;
use self::demands::demands;
use self::host_lists::Sources;
pub use self::mistakes::{Error, Note};
pub(crate) use self::parameters::Parameters;
use crate::cli;
use crate::console::Style;
use crate::display::Views;
use crate::{dvm, plog};

/// All three peers honour it.
const TIMEOUT_VARIABLE: &str = "MPIEXEC_TIMEOUT";
const DEFAULT_GRACE: Duration = Duration::from_secs(5);
const DEFAULT_LAUNCH_TIMEOUT: Duration = Duration::from_secs(60);

/// One use of prun.
pub struct Run {
    pub hosts: Vec<ListedHost>,
    pub job: JobSpec,
    pub policy: Policy,
    pub reach: Reach,
    pub clock: Option<prm::Clock>,
    pub alarm: Option<Alarm>,
    pub style: Style,
    pub notes: Vec<Note>,
    pub(crate) log: plog::Log,
    pub report: Option<PathBuf>,
    /// Where to write prun's process id.
    pub pid_file: Option<PathBuf>,
    /// Which dialect was chosen and why, if the user wants to know.
    pub dialect: Option<String>,
    pub(crate) charter: Option<dvm::Charter>,
}

/// How daemons are started, and linked to.
pub struct Reach {
    pub launcher: plm::Launcher,
    pub policy: pnet::LinkPolicy,
    pub places: pfexec::Places,
    /// For relays, which log in as the launcher would.
    pub settings: Settings,
    /// Where to write the launcher's address for PMIx tools.
    pub uri_file: Option<PathBuf>,
    /// The persistent set whose daemons stand in for all that.
    pub(crate) set: Option<dvm::Client>,
}

#[derive(Clone, Debug)]
pub struct ListedHost {
    pub host: Host,
    pub origin: Origin,
    /// Nobody meant its slots as a limit.
    pub is_elastic: bool,
    /// From its `binding=` in a hostfile.
    pub pinning: Option<Pinning>,
}

#[derive(Debug)]
pub struct JobSpec {
    pub apps: Vec<App>,
    pub demands: Demands,
    pub placement: rmaps::Policy,
    /// A place that a persistent set has granted, on the run's hosts in their order.
    pub reserved: Option<rmaps::Placement>,
    /// If placement needs them.
    pub gpus: Option<Search>,
    pub views: Views,
    pub stdin: Readers,
    pub common: Common,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub began: Instant,
    pub timeout: Option<Duration>,
    pub wants_stacks: bool,
    /// The channels of `PMIx_Log` that lead anywhere.
    pub log_channels: Vec<pmix::Channel>,
    /// The daemons are to run no job, and to stay as a persistent set.
    pub is_set: bool,
    pub keep_going: bool,
    /// The scheduler's name for the allocation, and all its hosts.
    pub allocation: Option<(Option<String>, Vec<String>)>,
    /// Every host is taken to have this, and none is contacted.
    pub assumed: Option<Arc<Topology>>,
    pub grace: Duration,
    pub launch_timeout: Duration,
    /// Somebody watches in a terminal, and has given no `--launch-timeout`.
    pub is_interactive: bool,
    /// The launcher's own node gets a daemon like any other.
    pub own_daemon: bool,
}

/// A signal for the ranks, `lead` before the allocation ends.
#[derive(Clone, Copy, Debug)]
pub struct Alarm {
    pub signal: Signal,
    pub lead: Duration,
    pub clock: prm::Clock,
}

/// The ranks that get standard input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Readers {
    None,
    Some(RangeSet),
    All,
}

impl Run {
    /// The run that is a persistent set.
    pub fn for_set(
        name: &OsStr,
        options: &[OsString],
        environment: Environment,
    ) -> Result<Self, Error> {
        let began = Instant::now();
        let mut parsed = cli::parse_for_set(options, &environment)?;
        (parsed.options.keep_going, parsed.options.stdin) = (true, Some(Readers::None));
        let mut run = Self::from_options(parsed, environment, began)?;
        (run.policy.is_set, run.policy.timeout) = (true, None);
        let allocation = run.policy.allocation.as_ref().and_then(|(id, _)| id.clone());
        run.charter = Some(dvm::Charter { name: name.display().to_string(), allocation });
        Ok(run)
    }

    /// `called_as` is the name under which prun was started.
    pub fn new(
        called_as: &OsStr,
        arguments: Vec<OsString>,
        environment: Environment,
    ) -> Result<Self, Error> {
        let began = Instant::now();
        Self::from_options(cli::parse(called_as, arguments, &environment)?, environment, began)
    }

    fn from_options(
        cli::Parsed { mut options, mut settings, installed }: cli::Parsed,
        environment: Environment,
        began: Instant,
    ) -> Result<Self, Error> {
        if options.keep_going {
            let name = pfexec::END_ON_FAILURE.declaration.name;
            settings.add_option(mca::Entry::from_option("--keep-going", name, "false")?);
        }
        if options.topology.is_some() && !options.views.dry_run {
            return Err(Error::TopologyForReal);
        }
        let Parameters { settings, installed, routes } = Parameters::new(settings, installed)?;
        let mut notes: Vec<_> = routes.doubts.iter().cloned().map(Note::Parameter).collect();
        notes.extend(options.ignored.drain(..).map(Note::Unserved));
        let scheduler = Scheduler::detect(&settings, &installed, &environment, |plugin| {
            notes.push(Note::Plugin(plugin))
        })?;
        let mut placement = rmaps::Policy::select(&settings)?;
        options.binding.apply(&mut placement);
        // A persistent set's slots are a limit in every dialect, since its jobs share them.
        if options.set.is_none() {
            options.dialect.adjust_placement(&mut placement);
        }
        options.views.xml = options.style.xml.is_some();
        options.views.bindings |= placement.reports_bindings;
        notes.extend(placement.wants_device_distance.then_some(Note::Distance));
        let allocation_id = scheduler.as_ref().and_then(|it| it.id.as_deref());
        let set = options
            .set
            .take()
            .map(|name| dvm::Client::join(name.as_deref(), allocation_id))
            .transpose()?;
        if set.is_some() && placement.wants_gpus() {
            return Err(dvm::Error::Gpus.into());
        }
        let of_set = set.as_ref().map(dvm::Client::allocation);
        let sources = Sources {
            granted: of_set.as_ref().or(scheduler.as_ref().map(|it| &it.allocation)),
            default_hostfile: prm::default_hostfile(&settings)?,
            default_hosts: options.default_hosts.as_deref(),
            policy: &placement,
        };
        let (hosts, mut demands) = demands(&options, &sources, &mut notes)?;
        let launcher = plm::Launcher::select(&settings, scheduler.as_ref())?;

        let apps = programs::apps(&options, &settings, &routes, &environment, &mut notes)?;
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
            (None, Some(value)) if !value.is_empty() => {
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
        let common = Common {
            environment: pmdl::forwarded(environment, &settings)?,
            umask: current_umask(),
            limits: pfexec::Limits::select(&settings)?,
            terminal: TerminalSize::for_ranks(&settings)?
                .filter(|_| options.style.files[0].is_none()),
            merges_streams: options.style.merges,
            models: pmdl::Models::select(&settings)?,
            pmix: pmix::Config::select(&settings)?,
            pnet: pnet::Config::select(&settings)?,
            sensors: daemon::psensor::select(&settings)?,
            reports_usage: options.views.usage
                || options.views.statuses
                || options.report.is_some(),
            reports_defaults: options.views.defaults,
            wrappers: options.wrappers,
            numbers_names: options.numbers_names,
            memory: options.binding.memory,
        };
        let dialect = options.views.defaults.then(|| options.dialect.to_string());
        let job = JobSpec {
            gpus: placement
                .wants_gpus()
                .then(|| Search::select(&settings, apps[0].variables.clone()))
                .transpose()?,
            apps,
            demands,
            placement,
            reserved: None,
            views: options.views,
            stdin: options.stdin.unwrap_or(Readers::Some((0..1).into())),
            common,
        };
        let policy = Policy {
            began,
            wants_stacks: options.wants_stacks,
            log_channels: log.channels(),
            is_set: false,
            own_daemon,
            grace: options.grace.unwrap_or(DEFAULT_GRACE),
            is_interactive: options.launch_timeout.is_none()
                && std::io::IsTerminal::is_terminal(&std::io::stderr()),
            launch_timeout: options.launch_timeout.unwrap_or(DEFAULT_LAUNCH_TIMEOUT),
            timeout: timeout.filter(|it| !it.is_zero()),
            keep_going: !settings.get(&pfexec::END_ON_FAILURE)?.value,
            allocation: scheduler.as_ref().map(|it| {
                (it.id.clone(), it.allocation.hosts.iter().map(|host| host.name.clone()).collect())
            }),
            assumed: options.topology,
        };
        let clock = scheduler.and_then(|it| it.clock);
        let alarm = options
            .signal
            .map(|(signal, lead)| {
                clock.map(|clock| Alarm { signal, lead, clock }).ok_or(Error::NoClock)
            })
            .transpose()?;
        let reach = Reach {
            launcher,
            policy: pnet::LinkPolicy::select(&settings)?,
            places: pfexec::Places::select(&settings)?,
            settings,
            uri_file: options.uri_file,
            set,
        };
        notes.retain(|_| !options.style.is_quiet);
        Ok(Self {
            hosts,
            job,
            policy,
            reach,
            clock,
            alarm,
            style: options.style,
            notes,
            log,
            report: options.report,
            pid_file: options.pid_file,
            dialect,
            charter: None,
        })
    }
}

/// It can only be read by setting it.
fn current_umask() -> u32 {
    let mask = umask(Mode::empty());
    umask(mask);
    mask.bits()
}
