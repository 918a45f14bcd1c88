//! The commands in the README and the manual. Each `sh` block must succeed as it stands.

use std::fs;

use crate::support::*;

#[test]
fn every_command_in_the_manual_runs() {
    cluster_with(&["-n", "4", "--slurm"], || {
        allow_more_time();
        Library::OpenMpi4.build("examples/ring.c");
        ok(format!(
            "for name in app lead worker; do cp ring $name; done; ln -s {ROOT}/examples {ROOT}/prm ."
        ));
        let pages = fs::read_dir(format!("{ROOT}/docs"))
            .unwrap()
            .map(|it| it.unwrap().path())
            .chain([format!("{ROOT}/README.md").into()]);
        let text = String::from_iter(
            pages
                .filter(|it| it.extension().unwrap() == "md")
                .map(|it| fs::read_to_string(it).unwrap()),
        );
        let blocks = Vec::from_iter(
            text.split("```sh\n").skip(1).map(|rest| rest.split_once("```").unwrap().0),
        );
        assert!(blocks.len() > 10);
        for block in blocks {
            let ran = sh(format!(
                "set -e; renice -n 19 $$; export OMPI_MCA_mpi_yield_when_idle=1\n{block}"
            ));
            assert!(ran.status == 0 && !ran.stderr.contains("prun: error"), "{block}{ran}");
        }
        until("[ -z \"$(squeue -h)\" ]");
    });
}

#[test]
fn every_link_and_every_test_that_the_manual_names_exists() {
    cluster(|| {
        let links = "grep -oP '\\]\\(\\K[^)# ]+(?=[)#])' $page | while read -r link; do [ -e $(dirname $page)/$link ] || echo $link; done";
        assert_eq!(
            ok(format!("cd {ROOT}; for page in README.md docs/*.md; do {links}; done")).stdout,
            ""
        );
        let tests = "grep -oP '`\\K[a-z_]+::[a-z_0-9]+' docs/testing.md | while IFS=: read -r file _ name; do grep -q \"fn $name\" tests/cluster/$file.rs || echo $name; done";
        assert_eq!(ok(format!("cd {ROOT}; {tests}")).stdout, "");
    });
}
