//! Start-up at scale. Up to a million ranks are simulated, and a run on 200 real hosts is compared
//! with the simulator. `tasks.rs` times the head of a task farm.

#[path = "../common/mod.rs"]
mod common;
#[path = "../../tests/simulator/model/mod.rs"]
#[allow(dead_code, reason = "faults are for the tests")]
mod model;
mod tasks;

use std::time::Duration;
use std::{env, fs};

use fastrand::Rng;
use rmaps::Topology;

use crate::common::{PRUN, ROOT, SCRATCH, chart, is_wanted, shell};
use crate::model::network::Network;
use crate::model::rank::{POSTED_BYTES, Scripts, Startup};
use crate::model::{Ending, World};

const RANKS_PER_NODE: u32 = 128;
const MOST_NODES: u32 = 8192;
const LATENCY: Duration = Duration::from_micros(50);
const GIGABITS: f64 = 10.0;

/// The variables that the benchmark itself was started with, as a user's would go into the plan.
fn environment() -> mca::Environment {
    env::vars_os().filter(|(name, _)| name != "LD_LIBRARY_PATH").collect()
}

fn simulate(command: &str, topology: Topology, scripts: Scripts) -> (Ending, [usize; 3]) {
    let network = Network::new(LATENCY, GIGABITS, Duration::ZERO);
    let mut world =
        World::new(Rng::with_seed(0), command, environment(), topology, network, scripts);
    world.count_cpu_time();
    let result = world.run_measured();
    assert_eq!(result.0.status, Some(0));
    result
}

/// Prints a row of the table, and returns the bytes on the launcher's connections.
fn ring(name: &str, startup: Startup, nodes: u32, options: &str) -> u64 {
    let option = if startup == Startup::InstantOn { "--instant-on " } else { "" };
    let (ranks, topology) = (nodes * RANKS_PER_NODE, "pack:2 numa:4 l3:2 core:8 pu:2");
    let command = format!("{option}{options} -H n[1-{nodes}]:{RANKS_PER_NODE} app");
    let (Ending { plan_bytes, wire_up: (time, rounds), head, daemons, .. }, heaps) =
        simulate(&command, Topology::described(topology).unwrap(), Scripts::Ring(startup, ranks));
    let traffic = [head, daemons[0]].map(|it| format!("{}, {}", it.messages, size(it.bytes)));
    println!(
        "| {name} | {ranks} | {} | {rounds} | {:.0} ms | {} | {} |",
        size(plan_bytes as u64),
        time.as_secs_f64() * 1e3,
        traffic.join(" | "),
        heaps.map(|it| size(it as u64)).join(" | ")
    );
    head.bytes
}

fn print_heading(first: &str) {
    println!(
        "\n| {first} | Ranks | Plan | Rounds | Until wired | Launcher's traffic | First daemon's traffic | Launcher's heap | First daemon's heap | Last daemon's heap |\n{}|",
        "|---".repeat(10)
    );
}

fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

fn main() {
    if is_wanted("scale, simulated") {
        simulated();
    }
    if is_wanted("scale, fan-out") {
        fan_outs();
    }
    if is_wanted("scale, tasks") {
        tasks::run();
    }
    if is_wanted("scale, real") {
        real();
    }
}

fn simulated() {
    println!(
        "Simulated, with {POSTED_BYTES} bytes posted by each rank. Traffic is messages and bytes, in the whole run."
    );
    print_heading("Start-up");
    let mut bars = Vec::new();
    for (startup, name) in [
        (Startup::InstantOn, "instant-on"),
        (Startup::OnDemand, "on demand"),
        (Startup::Fence, "fence"),
    ] {
        for nodes in [64, 256, 1024, MOST_NODES] {
            let bytes = ring(name, startup, nodes, "");
            bars.push(chart::Bar {
                label: format!("{name}, {} ranks", nodes * RANKS_PER_NODE),
                length: ((bytes as f64).log10() - 4.0) / 4.0,
                value: size(bytes),
                is_bright: true,
            });
        }
    }
    chart::write(
        "scale",
        "Simulated: bytes on the launcher's connections, on a logarithmic scale",
        &bars,
        None,
    );
}

fn fan_outs() {
    print_heading("Fan-out");
    for fanout in [8, 16, 32] {
        let option = format!("--mca plm_base_fanout {fanout}");
        ring(&fanout.to_string(), Startup::InstantOn, MOST_NODES, &option);
    }
}

fn real() {
    shell(&format!("gcc {ROOT}/examples/wire.c -o wire $(pkg-config --cflags --libs pmix)"));
    println!(
        "\n| Real hosts | Fan-out | Launcher's CPU | Launcher's peak memory | Messages | Simulated | Bytes | Simulated |\n{}|",
        "|---".repeat(8)
    );
    for (hosts, fanout) in [(10, 4), (40, 4), (200, 256), (200, 16)] {
        let options = format!(
            "--instant-on --report report --mca plm_base_link_timeout 999 --mca plm_base_take_over_ms 999000 --mca plm_base_fanout {fanout} -H n[1-{hosts}]:2"
        );
        // The result is the last sample that was taken before the head exited.
        let watch = "while read -r _ peak _ < <(grep VmHWM /proc/$worker/status 2>/dev/null); do last=$peak; read -r cpu _ </proc/$worker/schedstat || :; sleep 0.01; done";
        let script = format!(
            "{PRUN} {options} ./wire >output & guard=$!; until worker=$(pgrep -P $guard); do :; done; {watch}; wait $guard; grep -qx 'wired: ranks={}' output; echo $cpu $last",
            2 * hosts
        );
        let figures =
            Vec::from_iter(shell(&script).split(' ').map(|it| it.parse::<u64>().unwrap()));
        let report: serde_json::Value =
            serde_json::from_slice(&fs::read(format!("{SCRATCH}/report")).unwrap()).unwrap();
        let (Ending { head, .. }, _) = simulate(
            &format!("{options} ./wire"),
            Topology::discover(),
            Scripts::Ring(Startup::InstantOn, 2 * hosts),
        );
        let [messages, bytes] = ["messages", "bytes"].map(|it| &report["traffic"][it]);
        println!(
            "| {hosts} | {fanout} | {} ms | {} | {messages} | {} | {bytes} | {} |",
            figures[0] / 1_000_000,
            size(figures[1] * 1024),
            head.messages,
            head.bytes
        );
    }
}
