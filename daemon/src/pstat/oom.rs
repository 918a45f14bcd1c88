//! Telling the kernel's kills for lack of memory from other uses of SIGKILL.
//!
//! The kernel tells unprivileged processes only how many there have been on the node. So a rank is
//! taken for the victim if that count has grown since its step started.

use std::cell::Cell;
use std::fs;

#[derive(Debug, Default)]
pub struct OomKills {
    /// The kernel's count, up to the last kill that has explained a death.
    explained: Cell<u64>,
}

impl OomKills {
    /// Each kill explains one death, in any step. `before` is the [`count`] at the start of the step.
    pub fn claim(&self, before: Option<u64>) -> bool {
        let next = before.map(|before| before.max(self.explained.get()) + 1);
        next.filter(|&next| count() >= Some(next)).map(|next| self.explained.set(next)).is_some()
    }
}

pub fn count() -> Option<u64> {
    let text = fs::read_to_string("/proc/vmstat").ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill "))?.parse().ok()
}
