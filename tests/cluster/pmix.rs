//! The server, as the real libpmix and as strangers see it.

use crate::support::*;

fn with_client(test: impl FnOnce()) {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        test();
    });
}

#[test]
fn data_is_exchanged_within_and_between_nodes() {
    with_client(|| {
        for place in ["-n 4", "-H head:2,n1:2,n2:2"] {
            for check in ["exchange", "subset", "unserved"] {
                assert_eq!(ok(format!("prun {place} ./client {check}")).stdout, "ok\n");
            }
        }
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
