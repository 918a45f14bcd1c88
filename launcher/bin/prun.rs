//! `prun`: the launcher, and in a hidden mode the daemon.

// With the unwinder built in, there is one library less to load, and for a node to have.
#[cfg(all(target_env = "gnu", not(target_feature = "crt-static")))]
#[link(name = "gcc_eh", kind = "static", modifiers = "-bundle,+whole-archive")]
#[allow(unsafe_code)]
unsafe extern "C" {}

fn main() {
    prun_launcher::main()
}
