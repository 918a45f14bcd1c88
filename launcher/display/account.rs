//! The summaries at a run's end: where its time went, and what its ranks used.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use indicatif::HumanBytes;
use pfexec::Usage;
use rmaps::{JobId, Rank};

use crate::head::{Account, Milestone};
use crate::message::{Message, folded, who};

const BAR: f64 = 30.0;
/// A rank stands out if it used this many times the median, and more than the floor of its measure.
const OUTLIER: u64 = 2;

pub fn timing(account: &Account) -> Message {
    let mut times =
        Vec::from_iter(account.times.iter().map(|(&milestone, &time)| (time, milestone)));
    times.sort();
    let total = times.last().map_or(Duration::ZERO, |&(time, _)| time);
    let (mut message, mut before) = (
        Message::note(format!("{:.1} ms from start to end", total.as_secs_f64() * 1e3)),
        Duration::ZERO,
    );
    for (time, milestone) in times {
        let label = match milestone {
            Milestone::Up => "options, parameters and this node",
            Milestone::HostsUp => "starting daemons",
            Milestone::Ready => "placing and preparing",
            Milestone::FirstFence => "ranks, up to their first fence",
            Milestone::FirstExit => "ranks, up to the first exit",
            Milestone::LastExit => "ranks, up to the last exit",
            Milestone::End => "draining and cleaning up",
        };
        let took = time - std::mem::replace(&mut before, time);
        let bar = "#".repeat((BAR * took.div_duration_f64(total)).round() as usize);
        message = message.detail(
            &format!("{label:>33}"),
            format!("{:>9.1} ms  {bar}", took.as_secs_f64() * 1e3).trim_end(),
        );
    }
    message
}

pub fn statuses(account: &Account) -> Message {
    let mut groups = BTreeMap::<u8, (BTreeSet<Rank>, BTreeSet<&str>)>::new();
    for (&rank, exit) in &account.exits {
        let (ranks, hosts) = groups.entry(exit.status()).or_default();
        ranks.insert(rank);
        hosts.extend(account.placed.as_ref().and_then(|it| it.plan.host_with(rank)));
    }
    groups.iter().fold(Message::note("exit statuses"), |message, (status, (ranks, hosts))| {
        message.detail(&status.to_string(), who(JobId::FIRST, ranks, &folded(hosts)))
    })
}

/// Its name, how to read and to write it, and below what no rank stands out.
type Measure = (&'static str, fn(&Usage) -> u64, fn(u64) -> String, u64);

const MEASURES: [Measure; 4] = [
    ("CPU", |it| it.cpu.as_millis() as u64, |it| format!("{:.2} s", it as f64 / 1e3), 100),
    ("memory", |it| it.memory, bytes, 16 << 20),
    ("read", |it| it.read, bytes, 16 << 20),
    ("written", |it| it.written, bytes, 16 << 20),
];

fn bytes(count: u64) -> String {
    HumanBytes(count).to_string()
}

pub fn usage(account: &Account) -> Message {
    let host = |&rank: &Rank| account.placed.as_ref()?.plan.host_with(rank);
    let named =
        |ranks: BTreeSet<Rank>| who(JobId::FIRST, &ranks, &folded(ranks.iter().filter_map(host)));
    let mut message =
        Message::note(format!("usage of {}", named(account.usage.keys().copied().collect())));
    let mut outliers = Vec::new();
    for (name, read, write, floor) in MEASURES {
        let mut values =
            Vec::from_iter(account.usage.iter().map(|(&rank, usage)| (read(usage), rank)));
        values.sort_unstable();
        let [least, median, most] =
            [0, (values.len() - 1) / 2, values.len() - 1].map(|index| values[index].0);
        let [least_text, median_text, most_text, total] =
            [least, median, most, values.iter().map(|it| it.0).sum()].map(write);
        message = message.detail(
            &format!("{name:>7}"),
            format!(
                "least {least_text:<11} median {median_text:<11} most {most_text:<11} sum {total}"
            ),
        );
        let above = BTreeSet::from_iter(
            values.iter().filter(|it| it.0 > floor.max(median * OUTLIER)).map(|it| it.1),
        );
        outliers.extend((!above.is_empty()).then(|| format!("{name} of {}", named(above))));
    }
    message.detail("outliers", outliers.join("; "))
}
