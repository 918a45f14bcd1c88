//! PBS, LSF and a plug-in, against the stand-ins in `tests/stand-ins`. ssh is unusable.

use nix::sys::signal::Signal::{SIGINT, SIGUSR2};

use crate::support::*;

const PBS: &str = "PBS_JOBID=9.s PBS_ENVIRONMENT=PBS_BATCH PBS_JOBCOOKIE=c PBS_NODEFILE=$PWD/nodes PBS_CONF_FILE=pbs.conf";
const TMRSH: &str =
    "PBS_JOBID=9.s PBS_ENVIRONMENT=PBS_BATCH PBS_NODEFILE=$PWD/nodes PBS_CONF_FILE=/dev/null";
const LSF: &str = "LSB_JOBID=9 LSB_MCPU_HOSTS='n1 2 n2 3 n1 1'";
const TOY: &str = "PRUN_MCA_pdl_dlopen_path=$PWD TOY_NODES='n[1-2]' TOY_SLOTS=3 TOY_EXEC=on-host";
/// Each gives 3 slots on n1 and 3 on n2.
const ALL: [&str; 4] = [PBS, TMRSH, LSF, TOY];

fn build_plugin(name: &str, flags: &str) {
    ok(format!(
        "gcc -shared -fPIC -Wall -Werror -I '{ROOT}/prm' '{ROOT}/examples/plugin/toy.c' {flags} -o prun_prm_{name}.so"
    ));
}

fn with_stand_ins(hosts: &str, test: impl FnOnce()) {
    cluster_with(&["-n", hosts], || {
        write("nodes", "n1.site\nn1.site\nn2.site\nn2.site\nn1.site\nn2.site\n");
        write("pbs.conf", format!("PBS_SERVER=s\nPBS_EXEC={WORK}/pbs\n"));
        build_plugin("toy", "");
        ok(format!(
            "rm ~/.ssh/authorized_keys; mkdir -p pbs/lib
             gcc -shared -fPIC -Wall -Werror '{ROOT}/tests/stand-ins/tm.c' -o pbs/lib/libpbs.so.0"
        ));
        test();
    });
}

/// Tickets go to the home directory, where the harness then looks for leftovers.
fn inside(job: &str, command: &str) -> String {
    format!("env HOME=$TMPDIR PATH='{ROOT}/tests/stand-ins':$PATH {job} {command}")
}

#[test]
fn the_ring_runs_through_each() {
    with_stand_ins("2", || {
        for library in [Library::OpenMpi4, Library::Mpich4] {
            library.build("examples/ring.c");
            for job in ALL {
                assert_eq!(
                    ok(inside(job, "prun ./ring")).stdout,
                    "ring ok: ranks=6 nodes=2\n",
                    "{job}"
                );
            }
        }
    });
}

#[test]
fn the_pbs_script_spawns_once_on_each_hosts_first_slot() {
    with_stand_ins("2", || {
        let ran = ok(inside(
            PBS,
            &format!("PBS_O_WORKDIR=$PWD APP=hostname sh '{ROOT}/examples/job.pbs'"),
        ));
        assert_eq!(ran.sorted(), ["n1", "n1", "n1", "n2", "n2", "n2"]);
        assert_eq!(ok("grep -v kill tm.log").stdout, "spawn 0\nspawn 2\nfinalize\n");
        sh(inside(PBS, "env -u PBS_JOBCOOKIE prun true"))
            .ended(125, &["tm_init failed", "PBS_JOBCOOKIE"]);
        sh(inside(PBS, "prun --mca plm_tm_library /absent.so true")).ended(125, &["/absent.so"]);
    });
}

#[test]
fn a_changed_pbs_node_file_still_leads_to_the_right_hosts() {
    with_stand_ins("2", || {
        ok("mkdir aux; cp nodes aux/9.s; echo PBS_HOME=$PWD | tee -a pbs.conf >tmrsh.conf");
        for job in [PBS.to_owned(), format!("{TMRSH} PBS_CONF_FILE=tmrsh.conf")] {
            let launch = inside(&job, "PBS_NODEFILE=copy prun sh -c 'echo $PRUN_RANK $(hostname)'");
            ok("sort -u nodes >copy");
            assert_eq!(ok(&launch).sorted(), ["0 n1", "1 n2"]);
            ok("sort -ru nodes | cut -d. -f1 >copy");
            assert_eq!(ok(&launch).sorted(), ["0 n2", "1 n1"]);
            ok("echo n3 >copy");
            sh(&launch).ended(125, &["PBS_NODEFILE=copy: n3 is not one of the job's hosts"]);
        }
    });
}

#[test]
fn only_the_launchers_copy_of_a_signal_is_passed_on() {
    with_stand_ins("2", || {
        let on_n1 = "nsenter -t $(pgrep -of 'sshd-n[1].log') -n -u";
        let ranks = "bash -c 'trap \"echo USR1\" USR1; trap \"echo USR2\" USR2; echo ready; \
            until [ -e stop ]; do read -t 0.1 -u $PMI_FD; done; true'";
        let mut job = Running::ready(inside(LSF, &format!("{on_n1} prun -N 1 {ranks}")));
        // These schedulers signal the launcher as well as the daemons, so this would be a second copy.
        ok("kill -USR1 $(pgrep -nf 'prun --daemon-[c]all n2')");
        job.signal(SIGUSR2);
        (0..2).for_each(|_| job.stdout.expect("USR2"));
        ok("touch stop");
        assert_eq!(job.wait().sorted(), ["USR2", "USR2", "ready", "ready"]);
    });
}

#[test]
fn a_launcher_on_a_node_serves_it_under_any_name() {
    with_stand_ins("2", || {
        let on_n1 = "nsenter -t $(pgrep -of 'sshd-n[1].log') -n -u";
        let ran = ok(inside(
            PBS,
            &format!(
                "{on_n1} prun sh -c 'echo $(hostname) $(ps -o args= $PPID | grep -c daemon-[c]all.n)'"
            ),
        ));
        assert_eq!(ran.sorted(), ["n1 0", "n1 0", "n1 0", "n2 1", "n2 1", "n2 1"]);
    });
}

#[test]
fn each_says_so_when_a_node_lacks_prun() {
    with_stand_ins("2", || {
        ok("cp $(which prun) /dev/shm");
        for job in ALL {
            let ran =
                sh(inside(job, "/dev/shm/prun true")).ended(125, &["needs prun at /dev/shm/prun"]);
            assert_eq!(ran.stderr.contains("status 254"), job == PBS, "{ran}");
        }
        ok("rm /dev/shm/prun");
    });
}

#[test]
fn tm_kills_daemons_that_never_get_through() {
    with_stand_ins("2", || {
        ok(
            "ip link set v2 down; ip -n n2 neigh replace 10.77.0.254 lladdr 02:00:00:00:00:01 dev eth0",
        );
        sh(inside(PBS, "prun --launch-timeout 6 true")).ended(125, &["n2.site did not answer"]);
        ok("grep -q 'kill 15' tm.log");
    });
}

#[test]
fn daemons_find_the_address_that_works_and_the_ticket_is_private() {
    with_stand_ins("2", || {
        // The first address is on the nodes' network, but behind a neighbour that is not there.
        ok(
            "ip addr add 10.77.0.200/32 dev lo; for n in n1 n2; do ip -n $n neigh add 10.77.0.200 lladdr 02:00:00:00:00:01 dev eth0; done",
        );
        let job = Running::ready(inside(LSF, "prun sh -c 'echo ready; exec sleep 999'"));
        assert_eq!(ok("stat -c %a $TMPDIR/.prun-ticket.*").stdout, "600\n");
        job.signal(SIGINT);
        job.wait().ended(130, &[]);
    });
}

#[test]
fn with_a_fan_out_of_2_every_count_of_hosts_works() {
    with_stand_ins("20", || {
        Library::Pmix4.build("tests/programs/client.c");
        for count in 1..=20 {
            // With all ranks up, the last counts the launcher's links.
            let links =
                "[ $PRUN_RANK != 0 ] || nsenter -t 1 -n ss -Htp state established | grep -c prun";
            let launch = format!(
                "TOY_NODES=n[1-{count}] TOY_SLOTS=1 prun --mca plm_base_fanout 2 sh -c './client exchange; {links}'"
            );
            assert_eq!(ok(inside(TOY, &launch)).stdout, format!("ok\n{}\n", count.min(2)));
        }
    });
}

#[test]
fn an_excluded_plug_in_is_never_opened_and_a_wrong_one_is_skipped() {
    with_stand_ins("2", || {
        write(
            "spy.c",
            "#include <stdio.h>\n__attribute__((constructor)) static void spy(void) { fclose(fopen(\"opened\", \"w\")); }",
        );
        build_plugin("toy", "spy.c");
        assert_eq!(
            ok(inside(TOY, "prun --mca prm ^toy -n 1 hostname; [ ! -e opened ]")).stdout,
            "head\n"
        );
        assert_eq!(
            ok(inside(TOY, "prun --mca prm toy -n 1 hostname; [ -e opened ]")).stdout,
            "n1\n"
        );
        sh(inside(TOY, "env -u TOY_SLOTS prun true"))
            .ended(125, &["the plug-in toy: TOY_NODES is set"]);

        ok("echo 'int prun_prm = 2;' | gcc -shared -xc - -o prun_prm_future.so");
        let ran = sh(inside(TOY, "prun -n 1 hostname"))
            .ended(0, &["prun_prm_future.so", "version 2 of the plug-in ABI"]);
        assert_eq!(ran.stdout, "n1\n");
    });
}
