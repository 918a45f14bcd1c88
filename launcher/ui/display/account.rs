//! The summaries that can be printed when a run ends: timing, exit statuses and resource usage.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use indicatif::HumanBytes;
use pfexec::Usage;
use rmaps::{JobId, Rank};

use crate::head::{Account, Milestone};
use crate::ui::message::{Message, folded, who};

/// The length of a bar that stands for the whole run time.
const BAR_WIDTH: f64 = 30.0;
/// A rank is an outlier if it used more than this many times the median.
const OUTLIER_FACTOR: u64 = 2;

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
        let bar = "#".repeat((BAR_WIDTH * took.div_duration_f64(total)).round() as usize);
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

/// One row of the usage summary.
struct Measure {
    name: &'static str,
    value: fn(&Usage) -> u64,
    format: fn(u64) -> String,
    /// A rank that used no more than this is never an outlier.
    threshold: u64,
}

const MEASURES: [Measure; 4] = [
    Measure { name: "CPU", value: |it| it.cpu.as_millis() as u64, format: seconds, threshold: 100 },
    Measure { name: "memory", value: |it| it.memory, format: bytes, threshold: 16 << 20 },
    Measure { name: "read", value: |it| it.read, format: bytes, threshold: 16 << 20 },
    Measure { name: "written", value: |it| it.written, format: bytes, threshold: 16 << 20 },
];

fn seconds(milliseconds: u64) -> String {
    format!("{:.2} s", milliseconds as f64 / 1e3)
}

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
    for Measure { name, value, format, threshold } in MEASURES {
        let mut values =
            Vec::from_iter(account.usage.iter().map(|(&rank, usage)| (value(usage), rank)));
        values.sort_unstable();
        let [least, median, most] =
            [0, (values.len() - 1) / 2, values.len() - 1].map(|index| values[index].0);
        let [least_text, median_text, most_text, total] =
            [least, median, most, values.iter().map(|it| it.0).sum()].map(format);
        message = message.detail(
            &format!("{name:>7}"),
            format!(
                "least {least_text:<11} median {median_text:<11} most {most_text:<11} sum {total}"
            ),
        );
        let above = BTreeSet::from_iter(
            values.iter().filter(|it| it.0 > threshold.max(median * OUTLIER_FACTOR)).map(|it| it.1),
        );
        outliers.extend((!above.is_empty()).then(|| format!("{name} of {}", named(above))));
    }
    message.detail("outliers", outliers.join("; "))
}
