//! Nothing survives. The harness looks for survivors after each case.

use nix::sys::signal::Signal::*;

use crate::support::*;

/// Leaves children behind: a plain one, one in a session of its own, and one that keeps forking.
const LITTER: &str =
    "sleep 999 & setsid -f sleep 999; setsid -f sh -c \"while :; do sleep 999 & sleep 0.01; done\"";

/// A job with such children, and with a file and a directory registered for clean-up.
fn littering(place: &str) -> Running {
    let register = "./client cleanup $TMPDIR/file $TMPDIR/tree hang";
    Running::ready(format!(
        "prun {place} sh -c '{LITTER}; mkdir -p $TMPDIR/tree/below; touch $TMPDIR/file; {register}'"
    ))
}

#[test]
fn the_job_ends_with_its_ranks_though_children_hold_its_output() {
    everywhere(|place| {
        let rank = format!("{LITTER}; until [ $(pgrep -c sleep) -ge 8 ]; do :; done; printf done");
        assert_eq!(ok(format!("prun {place} sh -c '{rank}' && ! pgrep sleep")).stdout, "donedone");
    });
}

#[test]
fn registered_files_go_when_the_job_ends() {
    everywhere(|place| {
        Library::Pmix4.build("tests/programs/client.c");
        ok("mkdir -p here/tree/below; touch here/file here/other");
        // The files must last as long as the rank does, and their neighbour must stay.
        let rank = "./client cleanup $PWD/here/file $PWD/here/tree && ls here/file here/tree/below \
                    && touch seen.$PRUN_RANK && until [ -e seen.0 -a -e seen.1 ]; do sleep 0.01; done";
        ok(format!("prun {place} sh -c '{rank}' && rm seen.*"));
        assert_eq!(ok("ls here").stdout, "other\n");
    });
}

#[test]
fn killing_the_launcher_its_group_or_its_worker_leaves_nothing() {
    everywhere(|place| {
        Library::Pmix4.build("tests/programs/client.c");
        for (victim, status) in
            [("$launcher", -9), ("-$launcher", -9), ("$(pgrep -P $launcher)", 137)]
        {
            let job = littering(place);
            ok(format!("launcher={}; kill -9 {victim}", job.pid()));
            job.wait().ended(status, &[]);
            assert_nothing_is_left();
        }
    });
}

#[test]
fn killing_either_process_of_a_daemon_ends_the_job_and_names_the_host() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        for (signal, which, words) in [
            (9, "-o", "lost the daemon on n1"),
            (9, "-n", "lost the daemon on n1"),
            (15, "-o", "n1 was sent SIGTERM"),
        ] {
            let job = littering("-H head,n1");
            ok(format!("kill -{signal} $(pgrep {which} -f 'prun [-]-daemon')"));
            job.wait().ended(if signal == 9 { 125 } else { 143 }, &[words]);
            assert_nothing_is_left();
        }
    });
}

#[test]
fn killing_a_launcher_that_uses_the_systems_ssh_leaves_nothing() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        let job = littering("--mca plm rsh -H n1,n2");
        job.signal(SIGKILL);
        job.wait();
    });
}

#[test]
fn killing_a_stopped_or_nested_job_leaves_nothing() {
    everywhere(|place| {
        let job =
            Running::ready(format!("prun {place} prun -n 1 sh -c 'echo ready; exec sleep 999'"));
        until("[ $(pgrep -cx sleep) = 2 ]");
        job.signal(SIGTSTP);
        until("[ $(pgrep -cxr T sleep) = 2 ]");
        job.signal(SIGKILL);
        job.wait();
    });
}

#[test]
fn a_daemon_that_has_stopped_cannot_keep_an_interrupted_job_alive() {
    cluster(|| {
        let job = Running::ready("prun -H head,n1 --grace 0 sh -c 'echo ready; exec sleep 999'");
        ok("pkill -STOP -nf 'prun [-]-daemon'");
        job.signal(SIGINT);
        job.wait().ended(130, &["ranks on n1 did not end within 5 s of SIGKILL"]);
    });
}

#[test]
fn a_child_that_prun_was_born_with_is_not_its_to_end() {
    cluster(|| {
        let job =
            Running::ready("prun -n 2 sh -c 'echo ready; exec sleep 999' > >(cat; echo spared)");
        ok(format!("pkill -9 -x -P {} prun", job.pid()));
        assert!(job.wait().stdout.ends_with("spared\n"));
    });
}

#[test]
fn registered_files_go_even_if_tmpdir_is_full() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        ok(
            "mkdir -p full tree/below; touch file; mount -t tmpfs -o size=64k tmpfs full; head -c 64k /dev/zero >full/x",
        );
        ok(
            "TMPDIR=$PWD/full prun -n 2 ./client cleanup $PWD/file $PWD/tree; [ ! -e file -a ! -e tree ]",
        );
    });
}

#[test]
fn the_file_for_tools_goes_even_if_the_job_ends_while_it_is_being_made() {
    cluster(|| {
        ok(format!("gcc -shared -fPIC {ROOT}/tests/programs/slow_tool_file.c -o slow.so"));
        // The file is outside the session directory only if that is not below TMPDIR.
        let prun = "LD_PRELOAD=$PWD/slow.so prun --mca pfexec_base_tmpdir /dev/shm -n 1";
        ok(format!("{prun} env -u LD_PRELOAD sh -c 'until [ -e opening ]; do sleep 0.01; done'"));
    });
}

#[test]
fn read_only_directories_go_with_the_session() {
    cluster(|| {
        ok("cp $(which prun) .; mkdir -m 555 kept; chown 4711 kept");
        let litter = "cd $PRUN_SESSION_DIR; mkdir -p a/b; touch a/b/c; ln -s $OLDPWD/kept a; chmod 0 a/b; chmod 555 a .";
        ok(format!(
            "HOME=/ setpriv --reuid 4711 --regid 4711 --clear-groups ./prun -n 1 sh -c '{litter}'"
        ));
        assert_eq!(ok("stat -c %a kept").stdout, "555\n");
    });
}

#[test]
fn a_later_run_removes_the_session_of_a_prun_that_was_killed_whole() {
    cluster(|| {
        Library::Pmix4.build("tests/programs/client.c");
        for (host, victims) in [("head", "-x prun"), ("n1", "-f 'prun [-]-daemon'")] {
            let rank = "echo $PRUN_SESSION_DIR >session; touch /dev/shm/file; mkdir -p results
                exec ./client cleanup /dev/shm/file $PWD/results hang";
            let job = Running::ready(format!("prun -H {host}:2 sh -c '{rank}'"));
            // Neither a running job's directory, nor one that only has such a name, is touched.
            ok(format!(
                "mkdir $TMPDIR/prun.backup; prun -H {host} true; rmdir $TMPDIR/prun.backup; [ -e $(<session) ]"
            ));
            // Stopped first, so that neither can clean up after the other. Children die first, since the
            // kernel would continue a stopped process group that has lost its parent.
            ok(format!("pids=$(pgrep {victims} | sort -rn); kill -STOP $pids; kill -9 $pids"));
            job.wait();
            until("! pgrep -x prun -r R,S,D,T");
            ok(format!("[ -e $(<session) ] && prun -H {host} true"));
            until(&format!("[ ! -e $(<session) ] && ssh {host} [ ! -e /dev/shm/file ]"));
            ok("rmdir results");
        }
    });
}
