//! One look at all processes, to add up each rank's family.

use std::collections::HashMap;
use std::time::Duration;

use pfexec::Usage;
use procfs::process::{Process, Stat};

/// Programs that only wait for the one that they started.
const WRAPPERS: [&str; 9] = ["sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "time", "timeout"];

fn has_wrapper_name(stat: &Stat) -> bool {
    WRAPPERS.contains(&stat.comm.as_str()) || stat.comm.ends_with(".sh")
}

pub fn is_wrapper(pid: u32) -> bool {
    Process::new(pid as i32).and_then(|it| it.stat()).is_ok_and(|it| has_wrapper_name(&it))
}

/// Our id for a thread that knows itself as `own_id`. The two differ if it is in a container.
pub fn thread_id(pid: u32, own_id: u32) -> u32 {
    let threads = Process::new(pid as i32).and_then(|it| it.tasks()).into_iter().flatten();
    let mut statuses = threads.filter_map(|it| it.ok()?.status().ok());
    let found = statuses.find(|it| it.nspid.iter().flatten().last() == Some(&(own_id as i32)));
    found.map_or(own_id, |it| it.pid as u32)
}

pub struct Processes {
    stats: HashMap<i32, Stat>,
    children: HashMap<i32, Vec<i32>>,
}

impl Processes {
    pub fn sample() -> Self {
        let all = procfs::process::all_processes()
            .into_iter()
            .flatten()
            .filter_map(|it| it.ok()?.stat().ok());
        let stats = HashMap::<_, _>::from_iter(all.map(|stat| (stat.pid, stat)));
        let mut children = HashMap::<_, Vec<_>>::new();
        for stat in stats.values() {
            // An orphan goes to its rank's parent, and is still in the rank's process group.
            let leader = stats.get(&stat.pgrp).filter(|leader| leader.pid != stat.pid);
            let is_orphan = leader.is_some_and(|leader| leader.ppid == stat.ppid);
            children
                .entry(if is_orphan { stat.pgrp } else { stat.ppid })
                .or_default()
                .push(stat.pid);
        }
        Self { stats, children }
    }

    fn family(&self, pid: u32) -> Vec<&Stat> {
        let mut family = Vec::from_iter(self.stats.get(&(pid as i32)));
        let mut next = 0;
        while let Some(parent) = family.get(next).filter(|_| next < self.stats.len()) {
            family.extend(
                self.children
                    .get(&parent.pid)
                    .into_iter()
                    .flatten()
                    .map(|child| &self.stats[child]),
            );
            next += 1;
        }
        family
    }

    pub fn memory(&self, pid: u32) -> u64 {
        self.family(pid).iter().map(|it| it.rss * procfs::page_size()).sum()
    }

    /// With each shared page divided among those that share it.
    pub fn own_memory(&self, pid: u32) -> u64 {
        let share = |stat: &Stat| {
            let rollup = Process::new(stat.pid).ok()?.smaps_rollup().ok()?;
            rollup.memory_map_rollup.iter().next()?.extension.map.get("Pss").copied()
        };
        self.family(pid)
            .into_iter()
            .map(|it| share(it).unwrap_or(it.rss * procfs::page_size()))
            .sum()
    }

    pub fn usage(&self, pid: u32) -> Usage {
        let mut usage = Usage { memory: self.memory(pid), ..Usage::default() };
        for stat in self.family(pid) {
            let ticks = stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64;
            usage.cpu += Duration::from_millis(ticks * 1000 / procfs::ticks_per_second());
            if let Ok(io) = Process::new(stat.pid).and_then(|it| it.io()) {
                usage.read += io.read_bytes;
                usage.written += io.write_bytes;
            }
        }
        usage
    }

    /// The process that does a rank's work, below any scripts around it.
    pub fn worker(&self, pid: u32) -> u32 {
        self.family(pid)
            .into_iter()
            .find(|it| !has_wrapper_name(it))
            .map_or(pid, |it| it.pid as u32)
    }
}
