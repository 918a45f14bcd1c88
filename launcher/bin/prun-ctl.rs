//! `prun-ctl`: looking into running jobs, steering them, and keeping daemons warm.

fn main() {
    prun_launcher::tools::ctl::main()
}
