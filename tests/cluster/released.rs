//! What was released keeps working, and the files that users stored still open.
//!
//! Each test repeats the commands in one file of `tests/released`, and compares their output with
//! what the released programs printed. The README there describes the files.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use serde_json::Value;

use crate::support::*;

/// If set, the programs in this directory run, and their output replaces the recorded output.
const RECORD_WITH: &str = "RECORD_WITH";

#[test]
fn placement_options_and_their_short_forms_mean_the_same() {
    check_without_cluster("options-placement.txt");
}

#[test]
fn job_options_and_their_short_forms_mean_the_same() {
    cluster_with(&["-n", "2", "--slurm"], || check("options-job.txt", Path::new(WORK)));
}

#[test]
fn generated_lines_put_their_ranks_on_the_same_hosts() {
    check_without_cluster("hosts-generated.txt");
}

#[test]
fn published_lines_put_their_ranks_on_the_same_hosts() {
    check_without_cluster("hosts-published.txt");
}

#[test]
fn parameters_keep_their_synonyms_and_defaults() {
    check_without_cluster("parameters.txt");
}

#[test]
fn ranks_get_the_same_variables() {
    check_in_cluster("variables.txt");
}

#[test]
fn exit_statuses_are_the_same() {
    check_in_cluster("statuses.txt");
}

#[test]
fn prun_ctl_and_prun_info_take_the_same_commands() {
    check_in_cluster("tools.txt");
}

#[test]
fn json_reports_and_logs_keep_their_fields() {
    check_in_cluster("json.txt");
}

#[test]
fn a_plug_in_for_the_released_header_works() {
    check_in_cluster("plugin.txt");
}

#[test]
fn stored_files_are_read_the_same() {
    check_in_cluster("files.txt");
}

fn check_without_cluster(name: &str) {
    check(name, tempfile::tempdir().unwrap().path());
}

fn check_in_cluster(name: &str) {
    cluster(|| check(name, Path::new(WORK)));
}

fn check(name: &str, directory: &Path) {
    let path = format!("{ROOT}/tests/released/{name}");
    let text = fs::read_to_string(&path).unwrap();
    let is_recording = env::var_os(RECORD_WITH).is_some();
    let (mut failures, mut recording) = (Vec::new(), Vec::new());
    for mut case in text.split("\n\n").map(Case::parse) {
        for (index, script) in case.scripts().iter().enumerate() {
            let ran = run(script, directory);
            let output = case.view.lines(&ran);
            if is_recording && index == 0 {
                case.recorded = output;
            } else if let Some(difference) = case.difference(&output) {
                failures.push(format!("$ {script}\n{difference}\n{}", ran.stderr));
            }
        }
        recording.push([case.heading, case.recorded].concat().join("\n") + "\n");
    }
    if is_recording {
        fs::write(path, recording.join("\n")).unwrap();
    }
    let (count, first) = (failures.len(), &failures[..failures.len().min(30)]);
    assert!(count == 0, "{count} commands in {name} changed:\n\n{}", first.join("\n"));
}

/// Only the variables that the script sets can steer prun.
fn run(script: &str, directory: &Path) -> Ran {
    let built = Path::new(env!("CARGO_BIN_EXE_prun")).parent().unwrap().display().to_string();
    let programs = env::var(RECORD_WITH).unwrap_or(built);
    let output = Command::new("timeout")
        .args(["-s", "KILL", "240", "bash", "--norc", "-c"])
        .arg(format!(". \"$ROOT/tests/released/functions.sh\"\n{script}"))
        .current_dir(directory)
        .env_clear()
        .envs(env::var_os("TMPDIR").map(|value| ("TMPDIR", value)))
        .env("PATH", format!("{programs}:/usr/sbin:/usr/bin:/sbin:/bin"))
        .env("ROOT", ROOT)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
    Ran { status: output.status.code().unwrap_or(-1), stdout, stderr }
}

/// One paragraph of a file.
struct Case {
    /// The lines before the recorded output, as they were written.
    heading: Vec<String>,
    /// Each of these takes the place of `OPTION` in the script.
    spellings: Vec<String>,
    view: View,
    script: String,
    recorded: Vec<String>,
}

impl Case {
    fn parse(paragraph: &str) -> Self {
        let mut heading = Vec::from_iter(paragraph.lines().map(String::from));
        let prompt = heading.iter().position(|line| !line.starts_with(['#', '-'])).unwrap();
        let continued = heading[prompt + 1..].iter().take_while(|it| it.starts_with("> ")).count();
        let recorded = heading.split_off(prompt + 1 + continued);

        let lists = heading[..prompt].iter().filter(|line| line.starts_with('-'));
        let spellings = lists.flat_map(|line| line.split(' ')).map(String::from).collect();
        let (view, first_line) = heading[prompt].split_once("$ ").unwrap();
        let later_lines = heading[prompt + 1..].iter().map(|line| &line[2..]);
        let script = Vec::from_iter([first_line].into_iter().chain(later_lines)).join("\n");
        Self { view: View::named(view), heading, spellings, script, recorded }
    }

    fn scripts(&self) -> Vec<String> {
        let spelled = |spelling: &String| {
            let gap = if spelling.ends_with('=') { "" } else { " " };
            self.script.replace("OPTION ", &format!("{spelling}{gap}"))
        };
        match self.spellings.is_empty() {
            true => vec![self.script.clone()],
            false => self.spellings.iter().map(spelled).collect(),
        }
    }

    fn difference(&self, output: &[String]) -> Option<String> {
        if self.view == View::Lines {
            let missing = Vec::from_iter(self.recorded.iter().filter(|it| !output.contains(it)));
            return (!missing.is_empty()).then(|| format!("missing: {missing:#?}"));
        }
        (self.recorded != output)
            .then(|| format!("released: {:?}\nnow:      {output:?}", self.recorded))
    }
}

/// Which part of a command's output must stay the same.
#[derive(Clone, Copy, PartialEq, Eq)]
enum View {
    /// All of it.
    Text,
    /// Each recorded line. More lines may be added.
    Lines,
    /// Each rank's host, from the JSON of a dry run.
    Hosts,
    /// Each rank's program, host and CPUs, from the JSON of a dry run.
    Ranks,
}

impl View {
    fn named(name: &str) -> Self {
        match name {
            "" => Self::Text,
            "lines" => Self::Lines,
            "hosts" => Self::Hosts,
            "ranks" => Self::Ranks,
            _ => panic!("there is no view named {name:?}"),
        }
    }

    fn lines(self, ran: &Ran) -> Vec<String> {
        let mut lines = match (self, serde_json::from_str::<Value>(&ran.stdout)) {
            (Self::Hosts | Self::Ranks, Ok(placement)) => {
                let ranks = placement["ranks"].as_array().into_iter().flatten();
                vec![Vec::from_iter(ranks.map(|rank| self.describe(rank))).join(" ")]
            }
            _ => ran.stdout.lines().filter(|it| !it.is_empty()).map(String::from).collect(),
        };
        if ran.status != 0 || self == Self::Lines {
            lines.push(format!("[status {}]", ran.status));
        }
        lines
    }

    fn describe(self, rank: &Value) -> String {
        let own_name = nix::unistd::gethostname().unwrap();
        let host = match rank["host"].as_str().unwrap_or("?") {
            name if name == "localhost" || name == own_name => "head",
            name => name,
        };
        if self == Self::Hosts {
            return host.to_owned();
        }
        let cpus = rank["cpus"].as_array().into_iter().flatten();
        let cpus = rmaps::RangeSet::from_iter(cpus.map(|it| it.as_u64().unwrap() as u32));
        format!("{}:{host}[{cpus}]", rank["app"])
    }
}
