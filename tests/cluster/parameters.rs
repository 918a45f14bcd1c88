//! Parameters from all sources, and the programming models.

use std::fs;

use crate::support::*;

#[test]
fn a_sites_file_reaches_a_remote_rank_however_it_was_saved() {
    cluster(|| {
        for (site, expected) in [
            (
                "infiniband",
                &[
                    "btl=vader,openib,self",
                    "btl_openib_receive_queues=X,4096,1024:X,12288,512:X,65536,512",
                    "btl_openib_want_fork_support=0",
                    "coll=^hcoll",
                    "pml=ob1",
                ][..],
            ),
            ("legacy", &["btl=^openib"]),
            ("omnipath", &["btl=^openib"]),
        ] {
            let clean = fs::read_to_string(format!("{ROOT}/tests/sites/{site}.conf")).unwrap();
            for text in [format!("\u{feff}{}", clean.replace('\n', "\r\n")), clean] {
                write("site.conf", text);
                let ran = ok(
                    "prun --tune site.conf -H n1 env | sed -n 's/^OMPI_MCA_//p' | grep -E '^(btl|coll|pml)'",
                );
                assert_eq!(ran.sorted(), expected);
            }
        }
    });
}

#[test]
fn the_library_gets_the_strongest_value() {
    everywhere(|place| {
        let btl = |before: &str, options: &str| {
            ok(format!(
                "PRUN_PREFIX=. HOME=. {before} prun {place} -n 1 {options} printenv OMPI_MCA_btl"
            ))
            .stdout
        };
        ok(
            "rm -rf etc; mkdir -p etc .prun; echo 'btl = user' >.prun/mca-params.conf; echo '--mca btl tune' >tune",
        );
        assert_eq!(btl("", ""), "user\n");
        assert_eq!(btl("", "--tune tune"), "tune\n");
        assert_eq!(btl("OMPI_MCA_btl=variable", "--tune tune"), "variable\n");
        assert_eq!(btl("OMPI_MCA_btl=variable", "--mca btl '!tcp,sm'"), "^tcp,sm\n");
        write("etc/prun-mca-params-override.conf", "btl = site");
        let ran =
            sh(format!("PRUN_PREFIX=. prun {place} -n 1 --mca btl self printenv OMPI_MCA_btl"));
        assert_eq!(ran.ended(0, &["the site overrides btl", "override.conf:1"]).stdout, "site\n");
    });
}

#[test]
fn a_list_of_libpmix_components_reaches_libpmix() {
    cluster(|| {
        assert_eq!(ok("prun -H n1 --mca gds ^ds12 printenv PMIX_MCA_gds").stdout, "^ds12\n")
    });
}

#[test]
fn a_component_that_is_left_out_is_never_probed() {
    cluster(|| {
        // Opening the node file would block for ever.
        let pbs = "PBS_JOBID=1 PBS_ENVIRONMENT=PBS_BATCH PBS_NODEFILE=nodes";
        ok(format!(
            "mkfifo nodes; {pbs} prun --mca prm ^pbs -n 1 true && {pbs} prun --mca ras local -n 1 true"
        ));
        ok(format!("{pbs} prun-info --param all all"));
        assert_eq!(sh(format!("{pbs} timeout -s KILL 1 prun -n 1 true; exit $?")).status, 137);
    });
}

#[test]
fn the_session_moves_away_from_places_to_avoid() {
    everywhere(|place| {
        let ran = ok(format!(
            "prun {place} -n 1 --mca orte_no_session_dirs /lustre,/run/testbed printenv PRUN_SESSION_DIR"
        ));
        assert!(ran.stdout.starts_with("/dev/shm/prun."), "{ran}");
    });
}

#[test]
fn only_selected_variables_travel_on_request() {
    everywhere(|place| {
        let variables = "A=a B=b UCX_TLS=tcp SHMEM_DEBUG=1 MPICH_X=m";
        let show = "sh -c 'echo $A $B $UCX_TLS $SHMEM_DEBUG $MPICH_X'";
        let seen =
            |options: &str| ok(format!("{variables} prun {place} -n 1 {options} {show}")).stdout;
        assert_eq!(seen(""), "a b tcp 1 m\n");
        assert_eq!(seen("--mca pmdl_base_forward selected -x B"), "b tcp 1 m\n");
        assert_eq!(
            seen(
                "--mca pmdl_base_forward selected --mca pmdl mpich --mca mca_base_env_list 'A;B=2'"
            ),
            "a 2 tcp m\n"
        );
    });
}

#[test]
fn a_script_for_torchrun_runs_unchanged() {
    cluster(|| {
        let ran =
            ok(format!("prun --personality torch -H n1,n2:2 python3 {ROOT}/examples/allreduce.py"));
        assert_eq!(
            ran.sorted(),
            ["rank 0 of 3: sum 6", "rank 1 of 3: sum 6", "rank 2 of 3: sum 6"]
        );
        assert_eq!(ok("MASTER_PORT=7 prun --personality torch -H n2,n1 sh -c 'echo $MASTER_ADDR:$MASTER_PORT'").stdout, "n2:7\n".repeat(2));
        assert_eq!(ok("prun -n 1 sh -c 'echo $RANK$MASTER_PORT'").stdout, "\n");
    });
}
