//! Remote shells that users supply, with the slips that they make in them.

use crate::support::*;

const LAUNCH: &str = "prun -H n1,n2 --mca plm_rsh_agent ./agent";
/// Like Kubeflow's `kubexec.sh`. `ssh -n` stands in for `kubectl exec` without `-i`.
const WITHOUT_INPUT: &str = "#!/bin/sh\nset -x\npod=$1\nshift\nssh -n $pod \"/bin/sh -c '$*'\"\n";

fn install(script: &str) {
    write("agent", script);
    ok("chmod +x agent");
}

#[test]
fn agents_work_without_input_with_a_terminal_and_in_the_background() {
    cluster(|| {
        for script in [
            "exec ssh \"$@\"\n",
            "#!/bin/sh\necho Welcome; echo Connection refused >&2; exec ssh \"$@\"\n",
            "#!/bin/sh\nssh $1 true && exec ssh \"$@\"\n",
            "#!/bin/sh\nexec ssh -t \"$@\"\n",
            "#!/bin/sh\nexec ssh -tt \"$@\"\n",
            "#!/bin/sh\nexec ssh -f \"$@\"\n",
            "#!/bin/sh\nssh \"$@\" &\n",
            WITHOUT_INPUT,
        ] {
            install(script);
            let ran = ok(format!("echo hi | {LAUNCH} --stdin all sh -c 'echo $(cat; hostname)'"));
            assert_eq!(ran.sorted(), ["hi n1", "hi n2"], "{script}");
            assert_nothing_is_left();
        }
    });
}

#[test]
fn daemons_that_listen_relay_for_others_and_end_with_the_launcher() {
    cluster(|| {
        install(WITHOUT_INPUT);
        let chain = "--mca plm_base_fanout 1 --mca plm_base_take_over_ms 999000";
        let job = Running::ready(format!(
            "prun -H n1,n2 {chain} --mca plm_rsh_agent $PWD/agent sh -c 'echo ready; exec sleep 999'"
        ));
        job.signal(nix::sys::signal::Signal::SIGKILL);
        job.wait();
    });
}

#[test]
fn options_that_detach_ssh_do_no_harm() {
    cluster(|| {
        // Only a link through ssh itself can bring prun to a host that lacks it.
        ok("cp $(which prun) .; mount -t tmpfs tmpfs /var/tmp; mv prun /var/tmp");
        for option in ["plm_rsh_args -n", "plm_rsh_args '-tt -qf'", "plm_rsh_agent 'ssh -N'"] {
            assert_eq!(ok(format!("/var/tmp/prun -H n1 --mca {option} hostname")).stdout, "n1\n");
        }
    });
}

#[test]
fn ssh_takes_the_place_of_qrsh_on_request() {
    cluster(|| {
        write("pe", "n1 1 all.q UNDEFINED\n");
        let launch = "SGE_ROOT=/absent ARC=lx JOB_ID=9 PE=mpi PE_HOSTFILE=pe HOME=$PWD prun";
        sh(format!("{launch} hostname")).ended(125, &["qrsh"]);
        assert_eq!(ok(format!("{launch} --mca plm_rsh_disable_qrsh 1 hostname")).stdout, "n1\n");
    });
}

#[test]
fn each_slip_in_an_agent_is_named() {
    cluster(|| {
        ok("cp $(which prun) .; mount -t tmpfs tmpfs /var/tmp; mv prun /var/tmp");
        let launch = |option: &str| sh(format!("/var/tmp/prun -H n1 {option} true"));
        write("agent", "#!/bin/sh\n");
        let mut told = Vec::from(
            [
                "-launcher-exec absent",
                "-launcher-exec ./absent",
                "-launcher-exec ./agent",
                "--mca plm_rsh_args -z",
                "--mca plm_rsh_args '-o Prot=22'",
            ]
            .map(|option| format!("{option}\n{}\n", launch(option))),
        );
        for script in [
            "#!/bin/sh\r\nexec ssh \"$@\"\r\n",
            "#!/usr/bin/env bash\r\nexec ssh \"$@\"\r\n",
            "exec ssh \"$@\"\r\n",
            "#!/bin/absent\n",
            "#!/bin/sh\nexec ssh\n",
            "#!/bin/sh\nexit 0\n",
            "#!/bin/sh\nexit 3\n",
            "#!/bin/sh\necho no such pod; exit 1\n",
            "#!/bin/sh\nssh \"$@\" >/dev/null 2>&1 &\n",
            "#!/bin/sh\nexec ssh -n \"$@\"\n",
            "#!/bin/sh\nexec ssh -tt \"$@\"\n",
        ] {
            install(script);
            told.push(format!("{script:?}\n{}\n", launch("--mca plm_rsh_agent ./agent")));
        }
        insta::assert_snapshot!(told.join("\n"));
    });
}
