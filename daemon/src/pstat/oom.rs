//! Telling the kernel's kills for lack of memory from other uses of SIGKILL.
//!
//! The kernel tells unprivileged processes only how many there have been on the node. So a rank is
//! taken for the victim if that count has grown since the node's first rank started.

use std::fs;

#[derive(Debug, Default)]
pub struct OomKills {
    explained: Option<u64>,
}

impl OomKills {
    /// Only the first call counts.
    pub fn start_counting(&mut self) {
        self.explained = self.explained.or_else(count);
    }

    /// Each kill explains one death.
    pub fn claim(&mut self) -> bool {
        let unclaimed = self.explained.as_mut().filter(|explained| count() > Some(**explained));
        unclaimed.map(|explained| *explained += 1).is_some()
    }
}

fn count() -> Option<u64> {
    fs::read_to_string("/proc/vmstat")
        .ok()?
        .lines()
        .find_map(|line| line.strip_prefix("oom_kill "))?
        .parse()
        .ok()
}
