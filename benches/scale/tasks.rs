//! How many tasks a farm's head can hand out in a second of its own CPU time.
//!
//! The head is the real one. Each node is a stand-in that only answers, and its tasks end in a
//! random order.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use fastrand::Rng;
use pfexec::{Exit, Usage};
use protocol::{
    Ascending, DaemonId, Descending, Down, News, Order, RunDown, RunUp, TaskEnd, Up, link,
};
use prun_launcher::head::{
    Action, ClientAction, ClientEvent, Event, FarmReport, Head, LOCAL, OWNER, Printout, Task,
    TaskBatch, TryRecord,
};
use prun_launcher::setup::Launch;
use rmaps::{JobId, Topology};

use crate::RANKS_PER_NODE;
use crate::model::check_in;

const NODES: u32 = 8192;
const TASKS: u64 = 2_000_000;
/// The client reads this many tasks at a time.
const BATCH: u64 = 1024;
/// The CPU time is read after this many tasks have ended.
const ROUND: usize = 32_768;

/// The head's thread, with what it has sent in this round.
struct HeadThread {
    head: Head,
    tasks_read: u64,
    frames: Vec<Vec<u8>>,
    #[allow(clippy::vec_box, reason = "the head hands them over in boxes")]
    records: Vec<Box<TryRecord>>,
}

impl HeadThread {
    fn receive(&mut self, frame: &[u8]) {
        let Ascending::News(mut list) = link::decode(frame).unwrap() else { unreachable!() };
        let Some((daemon, News::Node(message))) = list.pop() else {
            unreachable!("only nodes send")
        };
        self.head.handle(Event::Node(daemon, message), Instant::now());
        while let Some(action) = self.head.poll_action() {
            if let Some(answer) = self.act(action) {
                self.head.handle(Event::Client(OWNER, answer), Instant::now());
            }
        }
        std::hint::black_box(self.head.poll_timeout());
    }

    /// Returns the client's answer.
    fn act(&mut self, action: Action) -> Option<ClientEvent> {
        match action {
            Action::Send(daemon, message) => {
                let message = Descending::Each(vec![(daemon, Order::Node(message))]);
                self.frames.push(link::frame(&message).unwrap());
                None
            }
            Action::Client(_, ClientAction::Print(printout)) => {
                let stream = printout.stream();
                if let Printout::Farm(FarmReport::Ended(record)) = printout {
                    self.records.push(record);
                }
                Some(ClientEvent::Printed(stream, Ok(())))
            }
            Action::Client(_, ClientAction::ReadTasks) => {
                let last = TASKS.min(self.tasks_read + BATCH);
                let numbers = std::mem::replace(&mut self.tasks_read, last) + 1..=last;
                let value = || "./simulate --input case.dat".into();
                let tasks =
                    numbers.map(|number| Task { number, line: Some(number), value: value() });
                let (tasks, end) = (tasks.collect(), (last == TASKS).then_some(Ok(())));
                Some(ClientEvent::Tasks(TaskBatch { tasks, end, ..TaskBatch::default() }))
            }
            _ => None,
        }
    }
}

fn frame(daemon: DaemonId, message: Up) -> Vec<u8> {
    link::frame(&Ascending::News(vec![(daemon, News::Node(message))])).unwrap()
}

/// The CPU time of `work`.
fn cpu_time(work: impl FnOnce()) -> Duration {
    let read = || {
        let text = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        Duration::from_nanos(text.split(' ').next().unwrap().parse().unwrap())
    };
    let before = read();
    work();
    read() - before
}

pub fn run() {
    let words = ["-H", &format!("n[1-{NODES}]:{RANKS_PER_NODE}"), "--tasks", "/dev/null"];
    let launch = Launch::new("prun".as_ref(), words.map(Into::into).into(), Default::default());
    let Launch { cluster, request, farm, .. } = launch.unwrap();
    let (template, began) = (farm.unwrap().template, SystemTime::now());
    let head = Head::new("prun-abcdef".into(), cluster, request, Instant::now());
    let mut thread = HeadThread { head, tasks_read: 0, frames: Vec::new(), records: Vec::new() };
    let topology = Arc::new(Topology::described("pack:2 numa:4 l3:2 core:8 pu:2").unwrap());
    for daemon in (LOCAL.0..=NODES).map(DaemonId) {
        let check_in = check_in(&format!("n{daemon}"), topology.clone());
        thread.receive(&frame(daemon, Up::CheckIn(check_in)));
    }

    let (mut rng, mut running) = (Rng::with_seed(0), Vec::<(DaemonId, JobId)>::new());
    let (mut of_head, mut of_log, mut ended) = (Duration::ZERO, Duration::ZERO, 0);
    while ended < TASKS {
        let mut answers = Vec::new();
        let mut answer = |daemon, message| answers.push(frame(daemon, Up::Run(OWNER, message)));
        for sent in thread.frames.drain(..) {
            if let Descending::Each(mut orders) = link::decode(&sent).unwrap()
                && let Some((daemon, Order::Node(Down::Run(_, message)))) = orders.pop()
            {
                match message {
                    RunDown::FindGpus(_) => answer(daemon, RunUp::Gpus(Vec::new())),
                    RunDown::StartTask(key, _) => running.push((daemon, key)),
                    _ => {}
                }
            }
        }
        for _ in 0..ROUND.min(running.len()) {
            let (daemon, key) = running.swap_remove(rng.usize(..running.len()));
            answer(daemon, RunUp::TaskEnded(key, TaskEnd::Exited(Exit::Code(0), Usage::default())));
        }
        assert!(!answers.is_empty(), "the farm has stalled");
        of_head += cpu_time(|| answers.into_iter().for_each(|it| thread.receive(&it)));
        ended += thread.records.len() as u64;
        let mut lines = Vec::new();
        of_log += cpu_time(|| {
            for record in thread.records.drain(..) {
                prun_launcher::tasks::format_record(&record, &template, began, &mut lines);
            }
        });
    }
    let [of_head, of_log] = [of_head, of_log].map(|time| time.as_secs_f64() / TASKS as f64);
    println!(
        "\n| Nodes | Slots | Tasks | Launcher's CPU for a task | Tasks a second | Formatting a line of the log |\n{}|",
        "|---".repeat(6)
    );
    println!(
        "| {NODES} | {} | {TASKS} | {:.1} µs | {:.0} | {:.1} µs |",
        NODES * RANKS_PER_NODE,
        of_head * 1e6,
        1.0 / of_head,
        of_log * 1e6
    );
}
