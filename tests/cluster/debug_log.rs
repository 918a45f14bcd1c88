//! What `PRUN_LOG=debug` prints.

use crate::support::*;

/// Its variable, its arguments, its output and its PMI data must all stay out of the log.
const JOB: &str = "-x WORD=hush1 bash -c 'echo hush2; echo cmd=put key=hush3 value=hush4 >&$PMI_FD; \
                   echo cmd=barrier_in >&$PMI_FD; grep -qm1 barrier_out <&$PMI_FD'";

fn assert_all_hosts_log(command: &str, hosts: &[&str]) {
    let log = sh(format!("PRUN_LOG=debug OTHER=hush0 {command} {JOB}")).ended(0, &[]).stderr;
    let (mut started, mut ended) = (Vec::new(), Vec::new());
    for line in log.lines() {
        let ["prun:", "debug:", time, host, text] = Vec::from_iter(line.splitn(5, ' '))[..] else {
            panic!("{line}");
        };
        time.parse::<jiff::Timestamp>().unwrap();
        started.extend(text.contains("Start").then_some(host));
        ended.extend(text.contains("Exited").then_some(host));
        // Keys and tickets are written in hex, and `Debug` lists bytes.
        let is_key = |word: &str| word.len() > 16;
        assert!(!text.split(|it: char| !it.is_ascii_hexdigit()).any(is_key), "{line}");
        assert!(!text.contains("hush") && !text.contains("104, 117"), "{line}");
    }
    for host in hosts.iter().map(|host| format!("{host}:")) {
        assert!(started.contains(&&*host) && ended.contains(&&*host), "{host}\n{log}");
    }
}

#[test]
fn daemons_behind_ssh_and_relays_log_without_secrets() {
    cluster(|| {
        let chain =
            "prun --mca plm_base_fanout 1 --mca plm_base_take_over_ms 999000 -H head,n[1-3]";
        assert_all_hosts_log(chain, &["head", "n1", "n2", "n3"]);
        assert_all_hosts_log("prun --mca plm_rsh_agent 'ssh -n' -H n1", &["n1"]);
    });
}

#[test]
fn daemons_under_slurm_log_without_secrets() {
    cluster_with(&["-n", "3", "--slurm"], || {
        let command = "salloc -Q -N 3 prun -N 1 --mca plm_base_fanout 1";
        assert_all_hosts_log(command, &["n1", "n2", "n3"]);
    });
}

#[test]
fn a_log_that_nobody_reads_does_not_hold_the_job_up() {
    cluster(|| {
        let rank =
            "for k in {1..3000}; do echo cmd=get_maxes >&$PMI_FD; read <&$PMI_FD; done; echo done";
        let ran = ok(format!("mkfifo log; PRUN_LOG=debug prun -H head,n1 bash -c '{rank}' 2<>log"));
        assert_eq!(ran.stdout, "done\ndone\n");
    });
}
