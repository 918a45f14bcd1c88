//! The MPIR interface, by which a parallel debugger finds the ranks in the launcher's memory.
//!
//! The debugger knows these symbols by name. The build exports them as dynamic symbols, so that they
//! are still there in a stripped binary.

#![allow(non_upper_case_globals, non_snake_case)]

use std::ffi::{CString, c_char};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicI32, AtomicPtr};

/// The value of `MPIR_debug_state` once the ranks have started.
const SPAWNED: i32 = 1;

/// The debugger writes 1 here before the launch.
#[unsafe(no_mangle)]
#[used]
static MPIR_being_debugged: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
#[used]
static MPIR_proctable: AtomicPtr<RawEntry> = AtomicPtr::new(std::ptr::null_mut());
#[unsafe(no_mangle)]
#[used]
static MPIR_proctable_size: AtomicI32 = AtomicI32::new(0);
#[unsafe(no_mangle)]
#[used]
static MPIR_debug_state: AtomicI32 = AtomicI32::new(0);

// Of the next three, only the presence counts.
/// This process is not a rank.
#[unsafe(no_mangle)]
#[used]
static MPIR_i_am_starter: AtomicI32 = AtomicI32::new(1);
/// The launcher releases the ranks, so the debugger may attach to only some.
#[unsafe(no_mangle)]
#[used]
static MPIR_partial_attach_ok: AtomicI32 = AtomicI32::new(1);
/// The ranks are held before `main`.
#[unsafe(no_mangle)]
#[used]
static MPIR_acquired_pre_main: AtomicI32 = AtomicI32::new(1);

/// The debugger stops here, reads the table, and attaches to the ranks.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn MPIR_Breakpoint() {
    // SAFETY: the instruction does nothing. It keeps the compiler from removing the call.
    unsafe { std::arch::asm!("nop") }
}

/// `MPIR_PROCDESC`.
#[repr(C)]
struct RawEntry {
    host_name: *const c_char,
    executable_name: *const c_char,
    pid: i32,
}

/// One rank. The process id is 0 if the rank has ended.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub host: CString,
    pub program: CString,
    pub pid: u32,
}

/// The table that a debugger can read. It is withdrawn when this is dropped.
pub struct Table {
    /// It points into `_entries`.
    _raw: Vec<RawEntry>,
    _entries: Vec<Entry>,
}

impl Table {
    /// Publishes the entries, which are in the order of the ranks. If a debugger is waiting for them,
    /// this returns only when it lets the launcher go on.
    pub fn publish(entries: Vec<Entry>) -> Self {
        let mut raw = Vec::from_iter(entries.iter().map(|entry| RawEntry {
            host_name: entry.host.as_ptr(),
            executable_name: entry.program.as_ptr(),
            pid: entry.pid as i32,
        }));
        MPIR_proctable.store(raw.as_mut_ptr(), SeqCst);
        MPIR_proctable_size.store(raw.len() as i32, SeqCst);
        MPIR_debug_state.store(SPAWNED, SeqCst);
        MPIR_Breakpoint();
        Self { _raw: raw, _entries: entries }
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        MPIR_proctable_size.store(0, SeqCst);
        MPIR_proctable.store(std::ptr::null_mut(), SeqCst);
    }
}

pub fn is_being_debugged() -> bool {
    MPIR_being_debugged.load(SeqCst) != 0
}
