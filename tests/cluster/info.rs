//! `prun-info`, and a build from a platform file.

use crate::support::*;

#[test]
fn only_the_configuration_makes_a_component_inactive() {
    cluster(|| {
        for format in ["", "--parsable", "--json"] {
            let shown =
                ok(format!("PRUN_MCA_prm=^slurm prun-info {format} --param prm slurm")).stdout;
            assert!(
                shown.contains("inactive")
                    && shown.contains("prm=^slurm, from the variable PRUN_MCA_prm"),
                "{shown}"
            );
            for command in
                ["prun-info", "prun-info --all", "PRUN_MCA_prm=^slurm prun-info --ignore-config"]
            {
                assert!(!ok(format!("{command} {format}")).stdout.contains("inactive"));
            }
        }
    });
}

#[test]
fn a_parameter_comes_with_its_source() {
    cluster(|| {
        write("tune", "\nplm_ssh_agent = ssh : rsh");
        let ran = ok(
            "prun-info --tune tune --parsable --param plm rsh | grep -E 'plm_rsh_agent:(value|source|default|type)'",
        );
        let fields =
            ["value:\"ssh : rsh\"", "source:\"file (tune:2)\"", "default:ssh", "type:string"];
        assert_eq!(
            ran.stdout,
            fields.map(|it| format!("mca:plm:rsh:param:plm_rsh_agent:{it}\n")).concat()
        );
        sh("prun-info --param plm shh").ended(2, &["no component \"shh\"", "ssh, rsh"]);
    });
}

#[test]
fn the_reference_is_current() {
    cluster(|| _ = ok(format!("prun-info --markdown | diff - {ROOT}/docs/reference.md >&2")));
}

#[test]
fn a_build_without_slurm_shows_none_and_runs_a_job() {
    cluster(|| {
        let bin = format!("{ROOT}/target/minimal/bin");
        let shown = ok(format!("{bin}/prun-info; {bin}/prun-info --all")).stdout;
        assert!(
            shown.contains("platform     minimal") && !shown.to_lowercase().contains("slurm"),
            "{shown}"
        );
        assert!(shown.contains("etc/prun-mca-params.conf:1"), "{shown}");
        assert_eq!(ok(format!("SLURM_JOB_ID=1 {bin}/prun -n 2 echo a")).stdout, "a\na\n");
        sh(format!("{bin}/prun --mca prm slurm true")).ended(2, &["its components are local"]);
    });
}
