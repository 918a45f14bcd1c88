//! Choosing the NUMA nodes from which a process gets its memory.

use nix::errno::Errno;
use nix::libc::{self, c_ulong};
use serde::{Deserialize, Serialize};

/// The largest number of NUMA nodes that Linux can be built for.
const MAX_NODES: u32 = 1024;

/// Each variant has one bit for each NUMA node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum MemoryPolicy {
    Bind(Vec<c_ulong>),
    Interleave(Vec<c_ulong>),
}

impl MemoryPolicy {
    /// The bits for the nodes with these numbers. `None` if a number is too high.
    pub fn nodes(numbers: impl Iterator<Item = u32>) -> Option<Vec<c_ulong>> {
        let mut words = vec![0; (MAX_NODES / c_ulong::BITS) as usize];
        for node in numbers {
            *words.get_mut((node / c_ulong::BITS) as usize)? |= 1 << (node % c_ulong::BITS);
        }
        Some(words)
    }

    /// Sets the policy of the calling process. It only makes a system call.
    pub(crate) fn apply(&self) -> nix::Result<()> {
        let (mode, nodes) = match self {
            Self::Bind(nodes) => (libc::MPOL_BIND, nodes),
            Self::Interleave(nodes) => (libc::MPOL_INTERLEAVE, nodes),
        };
        let bits = nodes.len() * c_ulong::BITS as usize;
        // SAFETY: the kernel reads at most `bits` bits, and `nodes` has that many.
        let result = unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, nodes.as_ptr(), bits) };
        Errno::result(result).map(drop)
    }
}
