//! What the driver's tasks share: those of the whole node, and those of one run.

use std::cell::{Cell, OnceCell};
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::{env, fs};

use mca::Environment;
use pfexec::{Children, Session, StepPool, Worker};
use protocol::{CheckIn, Plan, Window};
use rmaps::NodeId;

use super::clients::Clients;
use super::files::FileQueue;
use super::shipping::Copies;
use crate::iof::output::Credit;
use crate::node::RunEvents;
use crate::pstat::oom::OomKills;

/// The prun command of a run, on the machine where it was typed.
pub struct Launcher {
    /// What [`protocol::Stdin::Direct`] stands for.
    pub stdin: OwnedFd,
    pub environment: Environment,
    pub pid: u32,
}

type AdaptPlan = Box<dyn Fn(Arc<Plan>, NodeId) -> Arc<Plan>>;

pub(super) struct NodeContext {
    pub check_in: Arc<CheckIn>,
    pub children: Children,
    pub step_pool: StepPool,
    pub oom_kills: OomKills,
    pub copies: Copies,
    /// The ranks of all runs that were told to start, and have not ended.
    pub ranks: Cell<usize>,
    /// The descriptors that steps will open when they start.
    pub promised_files: Cell<u64>,
    /// Set on a node that has joined, whose own command changes each plan.
    pub adapt_plan: OnceCell<AdaptPlan>,
    pub session: Session,
    pid: u32,
}

impl NodeContext {
    pub fn new(worker: &Worker, check_in: CheckIn) -> Self {
        Self {
            check_in: Arc::new(check_in),
            children: worker.children.clone(),
            step_pool: StepPool::new(worker.children.clone(), prm::plm::OWN_BINARY.as_ref()),
            oom_kills: OomKills::default(),
            copies: Copies::new(worker.session.clone()),
            ranks: Cell::new(0),
            promised_files: Cell::new(0),
            adapt_plan: OnceCell::new(),
            session: worker.session.clone(),
            pid: worker.pid(),
        }
    }

    /// The plan as it holds for this node's ranks.
    pub fn own_plan(&self, plan: Arc<Plan>, node: NodeId) -> Arc<Plan> {
        match self.adapt_plan.get() {
            Some(adapt) => adapt(plan, node),
            None => plan,
        }
    }
}

pub(super) struct RunContext {
    pub node: Rc<NodeContext>,
    pub launcher: Option<Rc<Launcher>>,
    pub events: RunEvents,
    pub clients: Clients,
    pub credit: Rc<Credit>,
    pub files: FileQueue,
    /// In a DVM each run has a session of its own, inside the daemon's.
    pub own_session: OnceCell<Session>,
}

impl RunContext {
    pub fn new(
        node: Rc<NodeContext>,
        launcher: Option<Rc<Launcher>>,
        window: Window,
        events: RunEvents,
    ) -> Self {
        let is_client = launcher.as_ref().is_some_and(|launcher| launcher.pid != node.pid);
        let context = Self {
            node,
            launcher,
            clients: Clients::new(events.clone()),
            events,
            credit: Rc::new(Credit::new(window)),
            files: FileQueue::new(),
            own_session: OnceCell::new(),
        };
        if is_client {
            context.make_own_session();
        }
        context
    }

    /// Only the first call counts.
    pub fn make_own_session(&self) {
        self.own_session.get_or_init(|| {
            let session = self.node.session.inner(self.events.1.0);
            let path = session.path().to_owned();
            self.files.push(move || _ = fs::create_dir(path));
            session
        });
    }

    pub fn session(&self) -> &Session {
        self.own_session.get().unwrap_or(&self.node.session)
    }

    /// The pid by which tools know the run.
    pub fn pid(&self) -> u32 {
        self.launcher.as_ref().map_or(self.node.pid, |launcher| launcher.pid)
    }

    /// [`Self::host_environment`], without what the scheduler set for the daemon as its own task.
    pub fn environment_for_ranks(&self) -> Environment {
        let mut environment = self.host_environment();
        if self.launcher.is_none() && self.node.adapt_plan.get().is_none() {
            prm::forget_task(&mut environment);
        }
        environment
    }

    /// The variables that describe this host: the launcher's if it is here, or else the daemon's.
    pub fn host_environment(&self) -> Environment {
        let launcher = self.launcher.as_ref();
        launcher.map_or_else(|| env::vars_os().collect(), |it| it.environment.clone())
    }
}
