//! The server, as the real libpmix and as strangers see it.

use crate::support::*;

fn with_client(test: impl FnOnce()) {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        test();
    });
}

fn exchanges_data(library: Library) {
    cluster(|| {
        library.build("tests/programs/client.c");
        for place in ["-n 4", "-H head:2,n1:2,n2:2"] {
            for check in ["exchange", "subset", "unserved", "large"] {
                assert_eq!(ok(format!("prun {place} ./client {check}")).stdout, "ok\n");
            }
        }
        // The fence is too large to collect, and the data comes through a relay.
        for check in ["exchange", "immediate"] {
            let options =
                "--mca gds_hash_collected_ranks 1 --mca plm_base_fanout 1 -H head:2,n1:2,n2:2";
            assert_eq!(ok(format!("prun {options} ./client {check}")).stdout, "ok\n");
        }
        assert_eq!(ok("prun -H n1:2,n2 ./client scopes").stdout, "pmix[n[1:1-2]] pmix[0-1;2] ok\n");
        assert_eq!(
            ok("prun -H n2,n1 --mca preg raw --mca pcompress ^zlib ./client scopes").stdout,
            "raw:n2,n1 raw:0;1 ok\n"
        );
    });
}

fn resolves_nodes_and_peers_whatever_the_size_of_the_job(library: Library) {
    cluster(|| {
        library.build("tests/programs/client.c");
        for option in ["", "--mca gds_hash_described_ranks 1"] {
            assert_eq!(
                ok(format!("prun -H n2:2,n1:2 --map-by node {option} ./client nodes")).stdout,
                "n2:0 2 n1:1 3 (vector,(0,2,1),(0,2,1)) ok\n"
            );
        }
    });
}

fn gets_the_keys_that_prrte_gives(library: Library) {
    cluster(|| {
        library.build("tests/programs/client.c");
        let ran = ok("prun -H 10.77.0.1:2,n2:2 --map-by node ./client extras");
        assert_eq!(ran.stdout, "node 10.77.0.1,n1 ok\n");
    });
}

fn runs_whatever_a_site_has_selected_for_libpmix(library: Library) {
    cluster(|| {
        library.build("examples/ring.c");
        let runs = |variables: &str| {
            let ran = sh(format!("{variables} prun -H head,n1 ./ring")).ended(0, &[]);
            assert_eq!(ran.stdout, "ring ok: ranks=2 nodes=2\n", "{variables}");
        };
        for selections in [
            "psec=munge gds=ds21 ptl=usock bfrops=v21 psquash=native preg=raw",
            "psec=^native gds=^hash ptl=^tcp,client bfrops=^v3,v41",
        ] {
            runs(&String::from_iter(selections.split(' ').map(|it| format!("PMIX_MCA_{it} "))));
        }
        ok("mkdir .pmix; printf 'psec = munge\\ngds = ds12\\n' >.pmix/mca-params.conf");
        runs(&format!("HOME={WORK} PMIX_MCA_mca_base_param_files={WORK}/.pmix/mca-params.conf"));
    });
}

for_each_library!(open_mpi_4: OpenMpi4, conda_open_mpi_4: OpenMpi4Pmix3, conda_open_mpi_5: OpenMpi5 => { runs_whatever_a_site_has_selected_for_libpmix });

fn times_out(library: Library) {
    everywhere(|place| {
        library.build("tests/programs/client.c");
        assert_eq!(ok(format!("prun {place} ./client timeouts")).stdout, "ok\n");
    });
}

fn uses_the_heads_services(library: Library) {
    cluster(|| {
        library.build("tests/programs/services.c");
        for place in ["-H head:4", "-H n1:2,n2:2"] {
            for arguments in [
                "./services names",
                "./services groups",
                "./services events",
                "-n 1 ./services family",
            ] {
                assert_eq!(ok(format!("prun {place} {arguments}")).stdout, "ok\n");
            }
            let ran = sh(format!("prun {place} --keep-going ./services survive"))
                .ended(137, &["rank 3 on"]);
            assert_eq!(
                (ran.stdout.as_str(), ran.stderr.matches("rank ").count()),
                ("ok\n", 1),
                "{ran}"
            );
            let words = [
                "cannot find absent",
                "100 ranks do not fit in 4 slots",
                "n3 is not among",
                "cannot spawn a job: cannot read the hostfile absent: No such file",
                "a spawn with pmix.dbg.init=true",
            ];
            sh(format!("prun {place} -n 1 ./services refusals")).ended(0, &words);
        }
        let ran = ok(
            "prun -H n1:2,n2 -n 2 --pset ocean ./services queries : --pset air ./services queries",
        );
        assert_eq!(ran.stdout, "nodes=n1,n2 id=none minutes=-1 sets=2 ocean=2 ok\n");
    });
}

for_each_library!(libpmix_4: Pmix4, conda_libpmix_5: Pmix5, conda_libpmix_6: Pmix6 => { exchanges_data, resolves_nodes_and_peers_whatever_the_size_of_the_job, gets_the_keys_that_prrte_gives, times_out, uses_the_heads_services });

#[test]
fn queries_are_answered_in_slurms_terms() {
    cluster_with(&["-n", "2", "--slurm"], || {
        Library::Pmix4.build("tests/programs/services.c");
        assert_eq!(
            ok("salloc -Q -N2 -t 9 prun -H n2 ./services queries").stdout,
            "nodes=n1,n2 id=1 minutes=9 sets=0 ocean=0 ok\n"
        );
    });
}

#[test]
fn a_spawns_hostfile_that_blocks_holds_up_no_time_out() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/services.c");
        sh("mkfifo fifo; prun -n 1 --timeout 2 ./services stuck").ended(124, &[]);
    });
}

#[test]
fn a_thousand_spawns_leave_descriptors_and_memory_flat() {
    cluster(|| {
        allow_more_time();
        Library::Pmix4.build("tests/programs/services.c");
        let ran = ok("prun -n 1 -H head:2 ./services many");
        let numbers =
            Vec::from_iter(ran.stdout.split_whitespace().filter_map(|it| it.parse::<u32>().ok()));
        let [files, kilobytes, files_after, kilobytes_after] = numbers[..] else { panic!("{ran}") };
        // The last children may still be there, and each idle step process has a socket.
        // A thread that starts late adds its stack. A job that was kept would add kilobytes for each spawn.
        assert!(files_after <= files + 16 && kilobytes_after <= kilobytes + 512, "{ran}");
    });
}

#[test]
fn described_buffers_are_refused_by_name() {
    with_client(|| {
        sh("prun -n 1 env PMIX_BFROP_BUFFER_TYPE=PMIX_BFROP_BUFFER_FULLY_DESC ./client unserved")
            .ended(1, &["fully described buffers"]);
    });
}

#[test]
fn slurms_pmi_2_library_is_served() {
    cluster(|| {
        Library::Pmi2.build("tests/programs/pmi2.c");
        assert_eq!(ok("prun -n 3 ./pmi2").stdout, "(vector,(0,1,3))\n");
        assert_eq!(
            ok("prun -H n1:2,n2:2 --map-by node ./pmi2").stdout,
            "(vector,(0,2,1),(0,2,1))\n"
        );
    });
}

#[test]
fn a_rank_learns_where_the_others_are_whatever_the_size_of_the_job() {
    with_client(|| {
        for option in ["", "--mca gds_hash_described_ranks 1"] {
            assert_eq!(
                ok(format!("prun -H n2:2,head,n1 {option} ./client places")).stdout,
                "n2 n2 head n1 ok\n"
            );
        }
    });
}

#[test]
fn another_user_cannot_join_even_with_the_ranks_environment() {
    with_client(|| {
        for place in PLACES {
            let stranger = "setpriv --reuid nobody ./client unserved 2>/dev/null || echo refused";
            // A connection that was let in would stay open, and the read would time out with 142.
            let hung_up = "setpriv --reuid nobody bash -c \"read -t 30 </dev/tcp/127.0.0.1/${PMIX_SERVER_URI41##*:}\"; echo $?";
            assert_eq!(
                ok(format!("prun {place} -n 1 sh -c '{stranger}; {hung_up}; ./client unserved'"))
                    .stdout,
                "refused\n1\nok\n"
            );
        }
    });
}

#[test]
fn noise_and_silence_on_the_port_cost_the_job_nothing() {
    with_client(|| {
        let script = "port=/dev/tcp/127.0.0.1/${PMIX_SERVER_URI41##*:}
            for i in {1..50}; do exec {silent}<>$port; done
            for size in 3 16 100000; do head -c $size /dev/urandom 2>/dev/null >$port; done
            exec ./client exchange";
        for place in PLACES {
            assert_eq!(ok(format!("prun {place} bash -c '{script}'")).stdout, "ok\n");
        }
    });
}
