//! `prun-info`: prun's components, and the parameters in force.

fn main() {
    prun_launcher::tools::info::main()
}
