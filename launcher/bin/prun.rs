//! `prun`: the launcher, and in a hidden mode the daemon.

fn main() {
    prun_launcher::main()
}
