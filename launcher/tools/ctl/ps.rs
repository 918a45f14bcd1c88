//! Jobs and their ranks, as tables and as JSON.

use indicatif::HumanBytes;
use pmix::Activity;
use protocol::RankState;
use rmaps::JobId;
use serde_json::{Value, json};

use super::farm;
use super::table::table;
use crate::head::control::{HostState, JobView, Overview};
use crate::ui::message::{Escaped, clock_time, folded, shorten};
use crate::ui::report::UsageRecord;

pub fn show(jobs: &[(u32, Overview)], as_json: bool) -> String {
    if as_json {
        return format!("{:#}\n", json!({ "jobs": Vec::from_iter(jobs.iter().map(to_json)) }));
    }
    let job = |(pid, job): &(u32, Overview)| {
        let rows = ranks(job).into_iter().map(|(host, rank)| {
            row(job, host, rank, format!("{:.1} s", rank.usage.cpu.as_secs_f64()))
        });
        let table = match &job.farm {
            Some(view) => [vec![farm::progress_line(view)], farm::task_table(view)].concat(),
            None if job.hosts.is_empty() => Vec::new(),
            None => table(COLUMNS, rows),
        };
        [vec![heading(*pid, job)], table].concat().join("\n") + "\n"
    };
    Vec::from_iter(jobs.iter().map(job)).join("\n")
}

pub fn heading(pid: u32, job: &Overview) -> String {
    let size: u32 = job.jobs.iter().map(|it| it.size).sum();
    let place = if size == 0 {
        String::new()
    } else {
        format!(
            ", {size} rank{} on {}",
            if size == 1 { "" } else { "s" },
            folded(job.hosts.iter().map(|it| &it.host))
        )
    };
    let age = clock_time(job.age.as_secs());
    // A farm of lines has no command.
    let colon = if job.command.is_empty() { "" } else { ": " };
    let command = shorten(job.command.clone());
    Escaped(&format!("job {pid}: {} after {age}{place}{colon}{command}", job.state)).to_string()
}

pub fn ranks(job: &Overview) -> Vec<(&str, &RankState)> {
    let mut ranks = Vec::from_iter(job.hosts.iter().flat_map(HostState::ranks));
    ranks.sort_by_key(|(_, rank)| rank.proc);
    ranks
}

pub const COLUMNS: [&str; 8] =
    [">RANK", "HOST", ">PID", "STATE", ">CPU", ">MEMORY", ">READ", ">WRITTEN"];

pub fn row(
    job: &Overview,
    host: &str,
    RankState { proc, pid, activity, usage, .. }: &RankState,
    cpu: String,
) -> [String; 8] {
    let rank = if proc.job == JobId::FIRST {
        proc.rank.to_string()
    } else {
        format!("{},{}", proc.job, proc.rank)
    };
    let state = match activity {
        _ if job.state == "stopped" => "stopped",
        Activity::InFence => "waiting for ranks",
        Activity::Waiting => "waiting for data",
        Activity::Unconnected => "not connected",
        Activity::Running => "running",
        Activity::Held => "held",
        Activity::Finalized => "finalized",
    };
    let [memory, read, written] =
        [usage.memory, usage.read, usage.written].map(|it| HumanBytes(it).to_string());
    [rank, host.into(), pid.to_string(), state.into(), cpu, memory, read, written]
}

fn to_json((pid, job): &(u32, Overview)) -> Value {
    let rank = |(host, it): (&str, &RankState)| json!({ "job": it.proc.job, "rank": it.proc.rank, "host": host, "pid": it.pid, "state": it.activity, "usage": UsageRecord::from(&it.usage) });
    let node = |it: &HostState| json!({ "host": it.host, "machine": it.state.as_ref().map(|it| &it.machine) });
    let namespace = |it: &JobView| json!({ "id": it.id, "namespace": it.namespace, "size": it.size, "command": it.command });
    let mut fields = json!({
        "pid": pid,
        "command": job.command,
        "state": job.state,
        "seconds": job.age.as_secs_f64(),
        "namespaces": Vec::from_iter(job.jobs.iter().map(namespace)),
        "nodes": Vec::from_iter(job.hosts.iter().map(node)),
        "ranks": Vec::from_iter(ranks(job).into_iter().map(rank)),
    });
    if let Some(view) = &job.farm {
        fields["farm"] = farm::to_json(view);
    }
    fields
}
