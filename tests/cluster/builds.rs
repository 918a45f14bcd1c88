//! A host whose prun was built from other source.

use prun_launcher::BUILD;

use crate::support::*;

const REFUSAL: [&str; 3] =
    ["cannot start a daemon on n2", "its prun is a different build", "hint: install the same prun"];

/// Gives each host its own /dev/shm/b/prun. That of n2 has another hash, but the same size and time.
fn install() {
    for host in ["head", "n1", "n2"] {
        let hash = if host == "n2" { "0123456789abcdef" } else { BUILD };
        write(
            "install",
            format!(
                "mkdir /dev/shm/b; cd /dev/shm/b; sed s/{BUILD}/{hash}/g $1 >prun; chmod 755 prun; touch -r $1 prun"
            ),
        );
        let login = if host == "head" { String::new() } else { format!("ssh {host}") };
        ok(format!("{login} sh {WORK}/install $(type -P prun)"));
    }
}

#[test]
fn another_build_is_refused_behind_a_remote_shell() {
    cluster(|| {
        install();
        // With -n, the daemon listens on a TCP port.
        for options in ["", "--mca plm_rsh_agent 'ssh -n'"] {
            assert_eq!(ok(format!("/dev/shm/b/prun {options} -H n1 hostname")).stdout, "n1\n");
            sh(format!("/dev/shm/b/prun {options} -H n1,n2 hostname")).ended(125, &REFUSAL);
        }
        ok("rm -r /dev/shm/b");
    });
}

#[test]
fn another_build_is_refused_under_slurm() {
    cluster_with(&["-n", "2", "--slurm"], || {
        install();
        sh("salloc -Q -N 2 /dev/shm/b/prun hostname").ended(125, &REFUSAL);
        ok("rm -r /dev/shm/b");
    });
}
