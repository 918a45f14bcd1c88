//! Carrying out the actions of one run.

use std::collections::HashMap;
use std::fs;
use std::rc::Rc;
use std::time::Duration;

use pfexec::{Signal, run_blocking};
use pmix::TopologyXml;
use protocol::RunUp;
use rmaps::JobId;
use tokio::sync::mpsc::UnboundedSender;
use tokio::sync::oneshot;
use tokio::task::{JoinSet, spawn_local};
use tokio::time::timeout;

use super::context::RunContext;
use super::farm::Farm;
use super::step::Step;
use super::{inspect, task, tools};
use crate::node::{RunAction, RunEvent, StepAction, StepEvents};

/// How long the end of a run waits for the removal of its files, and for a tool to read the last
/// output. The removal goes on after that.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Run {
    context: Rc<RunContext>,
    steps: HashMap<JobId, Step>,
    farm: Option<Rc<Farm>>,
    /// The way to signal each of the farm's tasks.
    farm_tasks: HashMap<JobId, UnboundedSender<Signal>>,
    /// These end with the run.
    tasks: JoinSet<()>,
}

impl Run {
    pub fn new(context: RunContext) -> Self {
        Self {
            context: Rc::new(context),
            steps: HashMap::new(),
            farm: None,
            farm_tasks: HashMap::new(),
            tasks: JoinSet::new(),
        }
    }

    pub fn act(&mut self, action: RunAction) {
        let run = self.context.clone();
        match action {
            RunAction::Prepare(plan, node) => {
                self.steps.insert(plan.job, Step::prepare(run, plan, node));
            }
            RunAction::OpenFarm(plan, tasks) => {
                self.farm = Some(Rc::new(Farm::new(run, plan, tasks)))
            }
            RunAction::StartTask(job, start) => {
                let farm = self.farm.clone().expect("the farm has been opened");
                let events = StepEvents(run.events.clone(), job);
                self.farm_tasks.insert(job, task::start(farm, *start, events));
            }
            RunAction::ToInnerLaunch(connection, frame) => self
                .farm
                .iter()
                .for_each(|farm| farm.inner_launches.send(connection, frame.clone())),
            RunAction::Step(job, StepAction::Signal(signal)) if self.farm.is_some() => {
                _ = self.farm_tasks.get(&job).map(|task| task.send(signal))
            }
            RunAction::Step(job, action) => {
                let is_last = matches!(action, StepAction::Sweep);
                if let Some(step) = self.steps.get_mut(&job) {
                    step.act(action);
                }
                if is_last {
                    self.steps.remove(&job);
                    self.farm_tasks.remove(&job);
                }
            }
            RunAction::Ship(daemon, message) => {
                run.node.copies.handle(daemon, message, &run.events)
            }
            RunAction::Credit(stream, cost) => run.credit.add(stream, cost),
            RunAction::FindGpus(search) => self.spawn(async move {
                let environment = run.host_environment();
                run.events.report(RunUp::Gpus(run_blocking(move || search.run(environment)).await));
            }),
            RunAction::DescribeTopology => self.spawn(async move {
                run.events.push(RunEvent::Topology(describe_topology(&run).await));
            }),
            RunAction::Inspect { serial, wants_stacks, ranks, fences } => {
                let with_pid = |(proc, activity): (rmaps::Proc, _)| {
                    Some((proc, self.steps.get(&proc.job)?.sensors.pid(proc)?, activity))
                };
                let ranks = ranks.into_iter().filter_map(with_pid).collect();
                self.spawn(async move {
                    let children = &run.node.children;
                    let state = inspect::inspect(ranks, fences, wants_stacks, children).await;
                    run.events.report(RunUp::Inspected(serial, Box::new(state)));
                });
            }
            RunAction::Reply(client, bytes) => {
                self.context.files.then(move || run.clients.reply(client, bytes))
            }
            RunAction::Notify(client, bytes) => {
                self.context.files.then(move || run.clients.notify(client, bytes))
            }
            RunAction::Read(client) => self.context.files.then(move || run.clients.read(client)),
            RunAction::Drop(client) => self.context.files.then(move || run.clients.drop(client)),
            RunAction::MakeDirectory(path) => run.files.push(move || _ = fs::create_dir(path)),
            RunAction::Register(kind, path) => {
                let session = run.session().clone();
                run.files.push(move || session.register(kind, &path));
            }
            RunAction::AdmitTools => self.spawn(tools::admit(run)),
            RunAction::FindToolAddress => {
                let address = tools::address(&run).map_err(|error| error.to_string());
                run.events.report(RunUp::ToolAddress(address));
            }
            RunAction::Close => close(&run),
        }
    }

    fn spawn(&mut self, task: impl Future<Output = ()> + 'static) {
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn_local(task);
    }
}

/// The daemon's own session is not removed here, but when the daemon exits.
fn close(run: &RunContext) {
    run.clients.close();
    if let Some(session) = run.own_session.get().cloned() {
        run.files.push(move || session.remove());
    }
    let (events, (done, removal)) = (run.events.clone(), oneshot::channel());
    run.files.then(move || _ = done.send(()));
    let clients = run.clients.clone();
    spawn_local(async move {
        _ = timeout(REMOVAL_TIMEOUT, async { tokio::join!(removal, clients.flushed()) }).await;
        events.push(RunEvent::Closed);
    });
}

async fn describe_topology(run: &RunContext) -> Option<TopologyXml> {
    let command = [prm::plm::OWN_BINARY.into(), rmaps::hwloc::ARGUMENT.into()];
    let text = run.node.children.ask(&command, |_| true).await.ok()?;
    let file = run.session().path().join("topology.xml");
    run_blocking(move || fs::write(&file, &text).map(|()| TopologyXml { text, file })).await.ok()
}
