//! `cargo platform FILE --prefix DIR`: builds and installs prun as a site's platform file describes.

mod choices;
mod file;

use std::collections::BTreeSet;
use std::error::Error;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use clap::Parser;

use crate::choices::Choices;

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// Builds and installs prun as a platform file describes
#[derive(Parser)]
#[command(bin_name = "cargo platform")]
struct Options {
    /// The platform file. FILE.conf, if there is one, becomes the site's parameter file
    file: PathBuf,
    /// Where to install. Without it, only the choices are shown
    #[arg(long, value_name = "DIR")]
    prefix: Option<PathBuf>,
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

fn run(Options { file, prefix }: &Options) -> Result<(), Box<dyn Error>> {
    let choices = Choices::new(&file::read(file)?, default_features()?)?;
    let features = Vec::from_iter(choices.features).join(",");
    println!("features: {features}\nno meaning for prun: {}", choices.meaningless.join(", "));
    let Some(prefix) = prefix else { return Ok(()) };

    let mut install = cargo();
    install.args([
        "install",
        "--locked",
        "--force",
        "--no-default-features",
        "--features",
        &features,
    ]);
    install
        .args(["--path", ROOT, "--target-dir", &format!("{ROOT}/target/platform"), "--root"])
        .arg(prefix);
    install.env("PRUN_PLATFORM", file.file_name().unwrap_or_default());
    if choices.debug {
        const SYMBOLS: &str = "CARGO_PROFILE_DEV_DEBUG";
        install.arg("--debug").env(SYMBOLS, env::var_os(SYMBOLS).unwrap_or("limited".into()));
    }
    if !install.status()?.success() {
        return Err("the build failed".into());
    }

    let mut defaults = file.clone().into_os_string();
    defaults.push(".conf");
    if fs::exists(&defaults)? {
        let directory = mca::pinstalldirs::configuration_directory(prefix);
        fs::create_dir_all(&directory)?;
        fs::copy(&defaults, directory.join(mca::SITE_FILE))?;
    }
    Ok(())
}

fn cargo() -> Command {
    Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()))
}

fn default_features() -> Result<BTreeSet<String>, Box<dyn Error>> {
    let mut metadata = cargo();
    metadata.args(["metadata", "--no-deps", "--format-version=1"]).current_dir(ROOT);
    let output = metadata.stderr(Stdio::inherit()).output()?;
    if !output.status.success() {
        return Err("cargo metadata failed".into());
    }
    let metadata: serde_json::Value = serde_json::from_slice(&output.stdout)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    let launcher =
        packages.find(|it| it["name"] == "prun-launcher").ok_or("cargo does not list prun")?;
    Ok(serde_json::from_value(launcher["features"]["default"].clone())?)
}
