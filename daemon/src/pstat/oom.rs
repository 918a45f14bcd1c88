//! Telling the kernel's kills for lack of memory from other uses of SIGKILL.
//!
//! The kernel tells unprivileged processes only how many there have been. So a rank is taken for the
//! victim if that count has grown since its step started. The count is that of the daemon's cgroup,
//! which its ranks share. Only if that has none, it is the whole node's, with other users' kills.

use std::cell::Cell;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

#[derive(Debug, Default)]
pub struct OomKills {
    /// The kernel's count, up to the last kill that has explained a death.
    explained: Cell<u64>,
}

impl OomKills {
    /// Each kill explains one death, in any step. `before` is the [`count`] at the start of the step.
    pub fn claim(&self, before: Option<u64>) -> bool {
        self.first_unexplained(before).map(|next| self.explained.set(next)).is_some()
    }

    /// Whether there was a kill since `before` whose victim was no rank, or is not known yet.
    pub fn has_unexplained(&self, before: Option<u64>) -> bool {
        self.first_unexplained(before).is_some()
    }

    fn first_unexplained(&self, before: Option<u64>) -> Option<u64> {
        Some(before?.max(self.explained.get()) + 1).filter(|&next| count() >= Some(next))
    }
}

pub fn count() -> Option<u64> {
    static COUNTER: OnceLock<PathBuf> = OnceLock::new();
    if let Some(file) = COUNTER.get() {
        return read(file);
    }
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let (count, file) = counters(&cgroups).find_map(|file| Some((read(&file)?, file)))?;
    _ = COUNTER.set(file);
    Some(count)
}

fn read(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}

/// The files that may hold the count, the best first. `cgroups` has lines of `ID:CONTROLLERS:PATH`.
///
/// A group's parents follow it. In version 2 the memory controller may be on only for a parent, and
/// a container may see its own group as the root.
fn counters(cgroups: &str) -> impl Iterator<Item = PathBuf> {
    let of_cgroup = |line| {
        let (controllers, group) = str::split_once(line, ':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.events"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.oom_control"),
            _ => return None,
        };
        Some(Path::new(group).ancestors().map(move |it| Path::new(root).join(it).join(file)))
    };
    cgroups.lines().filter_map(of_cgroup).flatten().chain(["/proc/vmstat".into()])
}
