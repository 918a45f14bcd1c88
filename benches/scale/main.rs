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
const FANOUT: u64 = 256;
const LATENCY: Duration = Duration::from_micros(50);
const GIGABITS: f64 = 10.0;
/// After a fence, every daemon holds the data of every rank. More simulated nodes than this do not
/// fit into the memory of one process.
const MOST_NODES_IN_A_FENCE: u32 = 256;

fn simulate(
    command: &str,
    environment: mca::Environment,
    topology: Topology,
    scripts: Scripts,
) -> (Ending, [usize; 2]) {
    let network = Network::new(LATENCY, GIGABITS, Duration::ZERO);
    let result = World::new(Rng::with_seed(0), command, environment, topology, network, scripts)
        .run_measured();
    assert_eq!(result.0.status, Some(0));
    result
}

fn size(bytes: u64) -> String {
    indicatif::DecimalBytes(bytes).to_string()
}

fn main() {
    if is_wanted("scale, simulated") {
        simulated();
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
        "Simulated, with {POSTED_BYTES} bytes posted by each rank. Traffic is messages and bytes, in the whole run.\n"
    );
    println!(
        "| Start-up | Ranks | Plan | Rounds | On the wire | Head's traffic | First daemon's | Last daemon's | Head's heap | Daemon's heap |\n{}|",
        "|---".repeat(10)
    );
    let mut bars = Vec::new();
    for (startup, name) in [
        (Startup::InstantOn, "instant-on"),
        (Startup::OnDemand, "on demand"),
        (Startup::Fence, "fence"),
    ] {
        let mut largest = (0, 0);
        for nodes in [64, 256, 1024, 8192] {
            let ranks = nodes * RANKS_PER_NODE;
            let (bytes, how) = if startup == Startup::Fence && nodes > MOST_NODES_IN_A_FENCE {
                // Each rank's data comes in once, and goes out on each of the head's links.
                let bytes = largest.1 * u64::from(nodes / largest.0);
                let time = bytes as f64 * 8.0 / GIGABITS / 1e9;
                println!(
                    "| {name}, computed | {ranks} | | | over {time:.1} s | {} | | {} | | |",
                    size(bytes),
                    size(bytes / (FANOUT + 1))
                );
                (bytes, ", computed")
            } else {
                let option = if startup == Startup::InstantOn { "--instant-on " } else { "" };
                let topology = Topology::described("pack:2 numa:4 l3:2 core:8 pu:2").unwrap();
                let command = format!("{option}-H n[1-{nodes}]:{RANKS_PER_NODE} app");
                let (Ending { plan_bytes, wire_up: (time, rounds), head, daemons, .. }, heaps) =
                    simulate(&command, Default::default(), topology, Scripts::Ring(startup, ranks));
                let traffic = [head, daemons[0], daemons[1]]
                    .map(|it| format!("{}, {}", it.messages, size(it.bytes)))
                    .join(" | ");
                let heaps = heaps.map(|it| size(it as u64)).join(" | ");
                println!(
                    "| {name} | {ranks} | {} | {rounds} | {:.1} ms | {traffic} | {heaps} |",
                    size(plan_bytes as u64),
                    time.as_secs_f64() * 1e3
                );
                largest = (nodes, head.bytes);
                (head.bytes, "")
            };
            bars.push(chart::Bar {
                label: format!("{name}, {ranks} ranks{how}"),
                length: ((bytes as f64).log10() - 4.0) / 6.5,
                value: size(bytes),
                is_bright: how.is_empty(),
            });
        }
    }
    chart::write(
        "scale",
        "Simulated: bytes on the head's links, on a logarithmic scale",
        &bars,
        None,
    );
}

fn real() {
    shell(&format!("gcc {ROOT}/examples/wire.c -o wire $(pkg-config --cflags --libs pmix)"));
    println!(
        "\n| Real hosts | Fan-out | Head's CPU | Head's peak memory | Messages | Simulated | Bytes | Simulated |\n{}|",
        "|---".repeat(8)
    );
    for (hosts, fanout) in [(20, 256), (200, 256), (20, 16), (200, 16)] {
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
        let environment = env::vars_os().filter(|(name, _)| name != "LD_LIBRARY_PATH").collect();
        let (Ending { head, .. }, _) = simulate(
            &format!("{options} ./wire"),
            environment,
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
