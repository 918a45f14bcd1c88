//! The defaults with which prun speeds up Open MPI, and all that must keep it from setting them.

use crate::support::*;

/// Those that `--verbose` shows for the frameworks `pml` and `btl`.
fn defaults(options: &str) -> String {
    let ran = sh(format!("prun --verbose {options} ./hello")).ended(0, &[]);
    let settings = ran
        .stderr
        .lines()
        .filter_map(|line| line.split_once(": OMPI_MCA_"))
        .map(|(_, setting)| setting);
    Vec::from_iter(settings.filter(|it| it.starts_with("pml=") || it.starts_with("btl="))).join(" ")
}

#[test]
fn probes_are_skipped_only_without_hardware_and_without_a_choice() {
    everywhere(|place| {
        Library::OpenMpi4.build("tests/programs/hello.c");
        plant_tree("fabrics");
        // Debian's own file excludes the first of each.
        let btl = "btl=^uct,openib,ofi,usnic,smcuda";
        for (options, expected) in [
            ("", &*format!("{btl} pml=^ucx,cm")),
            ("--mca btl tcp,self", "pml=^ucx,cm"),
            ("-x OMPI_MCA_pml=^v", btl),
            ("--mca mtl psm2", ""),
            ("-x FI_PROVIDER=tcp", ""),
            ("--mca pmdl_base_tune false", ""),
            (&format!("--mca pnet_base_root {WORK}/fabrics"), ""),
            ("env", ""),
        ] {
            assert_eq!(defaults(&format!("{place} {options}")), expected, "{options}");
        }
        ok("mkdir -p site; echo 'btl = tcp,self' >site/openmpi-mca-params.conf");
        assert_eq!(defaults(&format!("{place} -x OPAL_SYSCONFDIR={WORK}/site")), "pml=^cm,ucx");
    });
}

#[test]
fn conda_the_files_are_those_of_the_library_on_the_programs_rpath() {
    cluster(|| {
        Library::OpenMpi5.build("tests/programs/hello.c");
        assert_eq!(defaults("-n 2"), "btl=^ofi,openib,uct,usnic,smcuda pml=^cm,ucx");
    });
}

#[test]
fn conda_mpich_5_reads_the_served_topology() {
    everywhere(|place| {
        Library::Mpich5.build("tests/programs/hello.c");
        let ran = sh(format!(
            "HWLOC_COMPONENTS_VERBOSE=1 prun {} ./hello",
            place.replace("n1,n2", "n1:2")
        ));
        assert_eq!(
            ran.ended(0, &[])
                .stderr
                .matches("Final list of enabled discovery components: xml")
                .count(),
            2
        );
    });
}

#[test]
fn timing_shows_each_stage() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/hello.c");
        sh("prun --timing -H n1,n2 ./hello").ended(
            0,
            &["ms from start to end", "starting daemons:", "their first fence:", "cleaning up:"],
        );
    });
}
