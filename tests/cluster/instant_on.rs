//! Endpoints that are known before ranks start, and the choice of networks.

use crate::support::*;

const FOUR: &str = "--instant-on -H n1:2,n2:2,n3:2,n4:2";
/// An unused bridge with the same address on both hosts.
const TWIN_BRIDGES: &str = "for host in n1 n2; do ip -n $host link add docker0 type bridge; ip -n $host addr add 172.17.0.1/16 dev docker0; ip -n $host link set docker0 up; done";

fn wire_up_messages() -> u64 {
    json("cat report")["traffic"]["wire_up_messages"].as_u64().unwrap()
}

fn wires_a_ring_with_no_message_between_nodes(library: Library) {
    cluster_with(&["-n", "4"], || {
        library.build("examples/wire.c");
        let late = "sh -c '[ $PRUN_RANK != 4 ] || sleep 2; exec ./wire'";
        for rest in [
            "./wire",
            late,
            "--map-by node --mca gds_hash_described_ranks 0 --mca plm_base_fanout 2 ./wire",
        ] {
            assert_eq!(
                ok(format!("prun {FOUR} --report report {rest}")).stdout,
                "wired: ranks=8\n"
            );
            assert_eq!(wire_up_messages(), 0);
        }
        library.build("tests/programs/client.c");
        ok("prun -H n1,n2 --report report ./client exchange");
        assert!(wire_up_messages() > 0);
    });
}

for_each_library!(libpmix_4: Pmix4, conda_libpmix_6: Pmix6 => { wires_a_ring_with_no_message_between_nodes });

fn open_mpi_needs_no_fence_to_start(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        assert_eq!(
            ok("prun --instant-on -H n1:2,n2:2 ./ring").stdout,
            "ring ok: ranks=4 nodes=2\n"
        );
        // Rank 1 starts only when rank 0 is through MPI_Init.
        library.build("tests/programs/hello.c");
        ok(
            "prun --instant-on -H n1,n2 -n 1 ./hello through : sh -c 'until [ -e through ]; do sleep 0.05; done; exec ./hello'",
        );
    });
}

fn open_mpi_is_steered_away_from_twin_bridges(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        ok(TWIN_BRIDGES);
        assert_eq!(ok("prun -H n1:2,n2:2 ./ring").stdout, "ring ok: ranks=4 nodes=2\n");
        let excluded = |options: &str| {
            ok(format!("prun {options} sh -c 'echo $OMPI_MCA_btl_tcp_if_exclude' | uniq")).stdout
        };
        assert_eq!(excluded("-H n1,n2 -n 1"), "127.0.0.1/8,sppp,docker0\n");
        for options in [
            "-H n1,n3",
            "-H n1,n2 --mca btl_tcp_if_include eth0",
            "-H n1,n2 --mca pmdl_base_tune 0",
        ] {
            assert_eq!(excluded(options), "\n");
        }
    });
}

for_each_library!(open_mpi_4: OpenMpi4, conda_open_mpi_5: OpenMpi5 => { open_mpi_needs_no_fence_to_start, open_mpi_is_steered_away_from_twin_bridges });

#[test]
fn the_file_has_a_line_for_each_node_on_the_chosen_network() {
    cluster(|| {
        let wire = std::path::Path::new(env!("CARGO_BIN_EXE_prun")).with_file_name("examples/wire");
        let table = |options: &str| {
            assert_eq!(
                ok(format!("prun --instant-on {options} {}", wire.display())).stdout,
                "wired: ranks=5\n"
            );
            ok(format!("prun --instant-on {options} sh -c 'cat $PRUN_ENDPOINTS' | sort -u")).stdout
        };
        ok(TWIN_BRIDGES);
        ok("for k in 1 2; do ip -n n$k addr add fd00::$k/64 dev eth0 nodad; done");
        assert_eq!(
            table("-H n1:2,n2:3 --mca pnet_tcp_ports 7000-7009"),
            "0 2 10.77.0.1 7000\n2 3 10.77.0.2 7000\n"
        );
        assert_eq!(
            table("-H n1:2,n2:3 --mca pnet_tcp_ports 7000-7009 --mca pnet_tcp_exclude 10.0.0.0/8"),
            "0 2 fd00::1 7000\n2 3 fd00::2 7000\n"
        );
        assert!(table("-n 5").starts_with("0 5 127.0.0.1 "));
        sh("prun --instant-on -H n1:3,n2 --mca pnet_tcp_ports 7000-7001 true")
            .ended(125, &["3 ranks need a port each, and only 2", "on: n1\n"]);
        sh("prun --instant-on -H n1,n3 --mca pnet_tcp_include ib0 true")
            .ended(125, &["among: eth0 10.77.0.3", "on: n3\n"]);
    });
}

#[test]
fn only_its_rank_holds_a_socket() {
    everywhere(|place| {
        // Rank 1 ends at once, so its port must come to refuse. That of rank 0 takes calls without an accept.
        let script = "call() { read -r _ _ address port < <(grep ^$1 $PRUN_ENDPOINTS); : 2>/dev/null <>/dev/tcp/$address/$port; }
            [ $PRUN_RANK = 1 ] || { while call 1; do sleep 0.01; done 2>/dev/null; call 0 && grep -c ^flags:.02$ /proc/self/fdinfo/$PRUN_LISTEN_FD; }";
        assert_eq!(
            ok(format!(
                "prun {place} --instant-on --mca pnet_tcp_ports 7000,7002 bash -c '{script}'"
            ))
            .stdout,
            "1\n"
        );
    });
}

#[test]
fn ssh_needs_no_inbound_connection_and_no_interface_of_prun() {
    cluster(|| {
        Library::Pmix4.build("examples/wire.c");
        ok(
            "nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }; add rule inet wall in iifname br0 tcp flags & (syn|ack) == syn drop'",
        );
        sh("ssh n1 timeout 0.5 ssh head true").ended(124, &[]);
        assert_eq!(
            ok("prun --instant-on -H n1:2,n2 --mca oob_tcp_if_include ib9 ./wire").stdout,
            "wired: ranks=3\n"
        );
    });
}

#[test]
fn fabrics_of_a_stored_tree_are_reported_and_provided_for() {
    everywhere(|place| {
        plant_tree("fabrics");
        let run = |options: &str| {
            let script = "echo $(ulimit -Sl) $OMPI_MCA_orte_precondition_transports";
            ok(format!(
                "ulimit -Sl 64; prun {place} --report report {options} sh -c '{script}' | uniq"
            ))
            .stdout
        };
        let (stored, limit) =
            (format!("--mca pnet_base_root {WORK}/fabrics"), ok("ulimit -Hl").stdout);
        let [first, second] = [run(&stored), run(&stored)];
        assert!(first != second && first.len() == limit.len() + 34, "{first}{second}");
        let device = |it: &serde_json::Value| {
            format!("{} {} {} {}", it["name"], it["fabric"], it["is_active"], it["rate"])
                .replace('"', "")
        };
        assert_eq!(
            Vec::from_iter(
                json("cat report")["nodes"][0]["devices"].as_array().unwrap().iter().map(device)
            ),
            [
                "hfi1_0:1 omnipath true 100 Gb/sec (4X EDR)",
                "mlx5_0:1 infiniband true 200 Gb/sec (4X HDR)",
                "mlx5_0:2 infiniband false 10 Gb/sec (4X SDR)"
            ]
        );
        assert_eq!(run(&format!("{stored} --mca pnet ^omnipath")), limit);
        assert!(place != PLACES[0] || run("") == "64\n");
    });
}
