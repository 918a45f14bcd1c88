//! Why a debugger cannot attach to a process, and what the user can do about it.

use std::fs;

use procfs::process::Process;

/// The number of `CAP_SYS_PTRACE`.
const PTRACE_CAPABILITY: u32 = 19;

/// The kernel's setting, if it forbids this daemon's debuggers to attach to any rank.
pub fn by_yama() -> Option<String> {
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").ok()?;
    let capabilities = Process::myself().ok()?.status().ok()?.capeff;
    of_scope(scope.trim(), capabilities & (1 << PTRACE_CAPABILITY) != 0)
}

fn of_scope(scope: &str, has_capability: bool) -> Option<String> {
    let cure = match scope {
        "2" if !has_capability => "root can set it to 1 with sysctl",
        "3" => "root can set it to 1 in /etc/sysctl.d, and must then reboot",
        _ => return None,
    };
    Some(format!("kernel.yama.ptrace_scope is {scope}, which forbids ptrace; {cure}"))
}

/// The likely reason why attaching to this thread has failed. It may block.
pub fn of_thread(thread: u32) -> Option<String> {
    let status = Process::new(thread as i32).ok()?.status().ok()?;
    if status.tracerpid != 0 {
        return Some("another debugger or strace is attached to it; use that, or detach it".into());
    }
    let has_filter = Process::myself().ok()?.status().ok()?.seccomp.is_some_and(|mode| mode != 0);
    let of_filter =
        "a seccomp filter may forbid ptrace; start the container with --cap-add SYS_PTRACE";
    by_yama().or(has_filter.then(|| of_filter.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_scopes_that_forbid_a_named_tracer_are_refusals() {
        assert_eq!(
            [of_scope("0", false), of_scope("1", false), of_scope("2", true)],
            [None, None, None]
        );
        assert!(of_scope("2", false).unwrap().ends_with("set it to 1 with sysctl"));
        assert!(of_scope("3", true).unwrap().ends_with("reboot"));
    }
}
