//! An equal share of the CPUs for each test.
//!
//! Without it, a test with 64 ranks or 40 hosts makes the tests beside it wait for the CPU. Such a
//! wait can be longer than prun's short timers, such as the one for an unfinished line.

use std::fs;
use std::path::PathBuf;

use nix::unistd::gettid;

/// A cgroup for the calling thread and the processes that it starts.
pub struct CpuShare(PathBuf);

impl CpuShare {
    /// There is none without version 1 of the CPU controller. With version 2, a test would have to
    /// leave the caller's cgroup, and so its limits.
    pub fn enter() -> Option<Self> {
        let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
        let parent = cgroups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|it| it == "cpu").then_some(path)
        })?;
        let share = Self(format!("/sys/fs/cgroup/cpu{parent}/prun-test-{}", gettid()).into());
        fs::create_dir(&share.0).ok()?;
        // 0 stands for the calling thread.
        fs::write(share.0.join("tasks"), "0").ok()?;
        Some(share)
    }
}

impl Drop for CpuShare {
    fn drop(&mut self) {
        _ = fs::write(self.0.with_file_name("tasks"), "0");
        _ = fs::remove_dir(&self.0);
    }
}
