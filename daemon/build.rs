//! Builds the shared library that `--stack-traces` preloads into ranks. The daemon embeds it.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

const SOURCE: &str = "src/pstat/crash_handler.c";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={SOURCE}");
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).try_get_compiler()?;
    let mut command = Command::new(compiler.path());
    // The library is a shared one even if prun is static.
    command.args(compiler.args().iter().filter(|it| *it != "-static"));
    // It is not linked with the C library, so its symbols ask for no version of that. It therefore
    // loads on older nodes too. The debuggers need its unwind tables.
    command.args(["-shared", "-nostdlib", "-fno-stack-protector", "-U_FORTIFY_SOURCE", "-fno-lto"]);
    command.args(["-fasynchronous-unwind-tables", SOURCE, "-lgcc", "-o"]);
    command.arg(Path::new(&env::var("OUT_DIR")?).join("crash_handler.so"));
    if env::var("CARGO_CFG_TARGET_ENV")? == "gnu" {
        // Before glibc 2.34, dlsym and the thread functions are in these.
        command.args(["-Wl,--no-as-needed", "-l:libdl.so.2", "-l:libpthread.so.0"]);
    }
    if !command.status()?.success() {
        return Err(format!("{command:?} failed").into());
    }
    Ok(())
}
