//! Binding a process to CPUs. The C library's `cpu_set_t` and nix's `CpuSet` are not used, because they
//! hold only 1,024 CPUs.

use nix::errno::Errno;
use nix::libc::{self, c_ulong};

/// A mask with one bit for each CPU. It is just long enough for the highest CPU.
#[derive(Debug)]
pub(crate) struct CpuMask(Vec<c_ulong>);

impl CpuMask {
    pub(crate) fn of(cpus: &[u32]) -> Self {
        let word = |cpu: u32| (cpu / c_ulong::BITS) as usize;
        let mut words = vec![0; cpus.iter().max().map_or(0, |&highest| word(highest) + 1)];
        cpus.iter().for_each(|&cpu| words[word(cpu)] |= 1 << (cpu % c_ulong::BITS));
        Self(words)
    }

    /// Binds the calling process. It only makes a system call.
    pub(crate) fn bind(&self) -> nix::Result<()> {
        let (size, words) = (size_of_val(&self.0[..]), self.0.as_ptr());
        // SAFETY: the kernel reads at most `size` bytes, which is what the vector holds.
        Errno::result(unsafe { libc::syscall(libc::SYS_sched_setaffinity, 0, size, words) })
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu};
    use nix::unistd::Pid;

    use super::*;

    /// The kernel ignores the CPUs that the machine lacks.
    #[test]
    fn a_mask_may_name_cpus_past_1024() {
        let cpu = sched_getcpu().unwrap();
        let mask = CpuMask::of(&[cpu as u32, 8191]);
        assert_eq!(mask.0.last(), Some(&(1 << (c_ulong::BITS - 1))));
        mask.bind().unwrap();
        let mut expected = CpuSet::new();
        expected.set(cpu).unwrap();
        assert_eq!(sched_getaffinity(Pid::from_raw(0)).unwrap(), expected);
    }
}
