//! `--container`, with real Apptainer and bubblewrap. No image has prun.

use nix::sys::signal::Signal::{SIGINT, SIGKILL};

use crate::support::*;

const LIBRARIES: &str = "/usr/lib/$(gcc -print-multiarch)";
const BWRAP: &str = "bwrap --bind image / --dev /dev --proc /proc --ro-bind /sys /sys";
const WAITS: &str = "sh -c 'setsid sleep 999 & echo ready; exec sleep 999'";

/// Makes the directory `image`, with BusyBox, the libraries that prun needs, and `files`.
fn make_image(files: &str) {
    ok(format!(
        "'{ROOT}/tests/make-image' image $(ldd $(which prun) | grep -oP '=> \\K\\S+') {files}
         echo yes >image/inside"
    ));
}

/// Apptainer is only on the launcher's `PATH`, as after `module load`.
fn apptainer(options: &str, rest: &str) -> String {
    let path = format!("PATH=$PATH:'{}/bin'", peer("apptainer"));
    format!("env {path} prun --container 'apptainer exec --userns {options}' {rest}")
}

/// Makes `target` from the directory `image`.
fn apptainer_build(target: &str) {
    sh(format!("PATH=$PATH:'{}/bin' apptainer build {target} image", peer("apptainer")))
        .ended(0, &[]);
}

/// Runs the script on all hosts. It needs no ssh.
fn on_each_host(script: &str) -> Ran {
    write("each", script);
    ok(format!(
        "for host in head n1 n2; do nsenter -t $(pgrep -of sshd-$host.lo[g]) -m bash {WORK}/each; done"
    ))
}

fn assert_hosts_are_clean() {
    assert_nothing_is_left();
    eventually(|| match on_each_host("ls -A /dev/shm").stdout {
        left if left.is_empty() => Ok(()),
        left => Err(left),
    });
}

/// The files that an MPI library opens while it runs, as words for a shell.
pub fn files_of(library: Library) -> String {
    match library {
        Library::Mpich4 => format!("{LIBRARIES}/ucx/libuct_cma.so.0"),
        _ => format!(
            "/usr/share/openmpi {LIBRARIES}/pmix2/lib/pmix \
             $(ls {LIBRARIES}/openmpi/lib/openmpi3/mca_* | grep -vE 'ofi|psm|ucx|openib')"
        ),
    }
}

/// Puts the ring and its MPI into the image, and then hides that MPI on all hosts.
fn move_mpi_into_image(library: Library) {
    library.build("examples/ring.c");
    make_image(&format!("{WORK}/ring {}", files_of(library)));
    ok(format!("mv image{WORK}/ring image/bin"));
    on_each_host(&format!(
        "for file in {LIBRARIES}/libmpi{{,ch}}.so.*.*; do mount --bind /dev/null $file; done"
    ));
    sh("prun -H n1 ./ring").ended(127, &["error while loading shared libraries"]);
}

fn the_images_mpi_runs(library: Library) {
    cluster_with(&["-n", "2", "--slurm"], || {
        move_mpi_into_image(library);
        let on_n1 = "nsenter -t $(pgrep -of 'sshd-n[1].log') -n -u";
        // Over TCP, MPICH 4.0 often hangs in MPI_Finalize, under Hydra too. The hosts share one
        // kernel, so UCX can use System V's shared memory between them, unless --containall hides it.
        let ring = "-x UCX_TLS=sysv,self --wdir / ring";
        for launcher in ["", on_n1] {
            let ran = ok(format!("{launcher} {} {ring}", apptainer("image", "-H n1:2,n2:2")));
            assert_eq!(ran.stdout, "ring ok: ranks=4 nodes=2\n", "{launcher}");
        }
        let (hosts, nodes) =
            if library == Library::Mpich4 { ("n1:4", 1) } else { ("n1:2,n2:2", 2) };
        let contained = apptainer("--containall image", &format!("-H {hosts} --wdir / ring"));
        let ran = ok(format!("{on_n1} {contained}"));
        assert_eq!(ran.stdout, format!("ring ok: ranks=4 nodes={nodes}\n"));
        write("job", format!("#!/bin/sh\n{}", apptainer("--cleanenv image", ring)));
        let ran = ok("sbatch -Q --wait -N 2 -n 4 -o out job; cat out");
        assert_eq!(ran.stdout, "ring ok: ranks=4 nodes=2\n");
        assert_hosts_are_clean();
    });
}

for_each_library! {
    open_mpi_in_conda_apptainer: OpenMpi4, mpich_in_conda_apptainer: Mpich4 => { the_images_mpi_runs }
}

#[test]
fn the_images_variables_win_except_over_x_in_conda_apptainer() {
    everywhere(|place| {
        if sh("[ -d image ]").status != 0 {
            make_image("");
            apptainer_build("--sandbox box");
            ok(
                "echo 'export A=image B=image PATH=/opt:/bin' >>box/.singularity.d/env/90-environment.sh",
            );
        }
        let show = format!("{place} -x B sh -c 'echo $A $B $C $D $PATH $(cat /inside)'");
        let variables = "A=launcher B=launcher C=launcher APPTAINERENV_D=given";
        for (options, expected) in [
            ("box", "image launcher launcher given /opt:/bin yes"),
            ("--cleanenv box", "image launcher given /opt:/bin yes"),
        ] {
            assert_eq!(
                ok(format!("{variables} {}", apptainer(options, &show))).sorted(),
                [expected; 2]
            );
        }
        sh(apptainer("box", &format!("{place} gcc"))).ended(127, &["gcc"]);
    });
}

#[test]
fn nothing_of_a_sif_survives_a_kill_in_conda_apptainer() {
    cluster_with(&["-n", "2"], || {
        make_image("");
        apptainer_build("app.sif");
        let daemons = "pgrep -f '^/proc/self/fd/3 --daemon'";
        for options in ["app.sif", "--pid app.sif"] {
            let start = || Running::ready(apptainer(options, &format!("-H head,n1 {WAITS}")));
            for victims in [
                "$LAUNCHER",
                "$(pgrep -P $LAUNCHER)",
                &format!("$({daemons})"),
                "$(pgrep -f '^Apptainer [r]untime')",
                "$(pgrep -of 'prun --daemon-[c]ontainer')",
                "$(pgrep -nf 'prun --daemon-[c]ontainer')",
            ] {
                let job = start();
                sh(format!("LAUNCHER={}; kill -9 {victims}", job.pid()));
                assert_ne!(job.wait().status, 0, "{victims}");
                assert_hosts_are_clean();
            }
        }
    });
}

#[test]
fn a_nodes_ranks_share_one_container() {
    cluster(|| {
        make_image("");
        let show = "--wdir / sh -c 'echo $(hostname) $(readlink /proc/self/ns/mnt) $(cat /inside)'";
        // The second command closes all files, as Docker does, so prun is copied.
        write("closes", "exec \"$@\" 3<&-");
        for command in [BWRAP.into(), format!("sh closes {BWRAP} --unshare-pid --clearenv")] {
            let ran = ok(format!(
                "prun --container '{command}' --mca plm_base_fanout 1 -H localhost:2,n1:2,n2:2 {show}"
            ));
            let mut lines = ran.sorted();
            assert!(lines.len() == 6 && lines.iter().all(|it| it.ends_with(" yes")), "{ran}");
            lines.dedup();
            assert_eq!(lines.len(), 3, "{ran}");
            let copies = ok("find image -name prun").stdout;
            assert_eq!(copies.is_empty(), command == BWRAP, "{copies}");
        }
        let launch = format!("prun --container '{BWRAP}' --wdir /");
        assert_eq!(ok(format!("echo yes | {launch} -n 1 cmp - /inside")).stdout, "");
        assert_eq!(ok(format!("{launch} -H head,n1 --nolocal hostname")).stdout, "n1\n");
        assert_hosts_are_clean();
    });
}

#[test]
fn signals_reach_the_ranks_and_a_kill_leaves_nothing() {
    cluster_with(&["-n", "2", "--slurm"], || {
        make_image("");
        let launch = format!("prun --container '{BWRAP}' --wdir /");
        let traps = "sh -c 'trap \"echo caught; exit\" INT TERM; echo ready; sleep 999 & wait'";
        let job = Running::ready(format!("{launch} -H head,n1 {traps}"));
        job.signal(SIGINT);
        assert_eq!(job.wait().ended(130, &[]).stdout.matches("caught").count(), 2);

        let job = Running::ready(format!("salloc -Q -N 2 -n 2 {launch} {traps}"));
        ok("kill $(pgrep -of '^/[^ ]*/prun --daemon-[c]all')");
        assert_eq!(job.wait().ended(143, &[]).stdout.matches("caught").count(), 2);

        let warned = "sh -c 'trap \"echo caught; exit 0\" USR1; echo ready; while :; do sleep 0.1; done 2>/dev/null'";
        let job = Running::ready(format!(
            "salloc -Q -N 2 -n 2 prun --container '{BWRAP} --die-with-parent' --wdir / {warned}"
        ));
        ok("scancel --signal USR1 $(squeue -h -o %i -t running)");
        assert_eq!(job.wait().ended(0, &[]).stdout.matches("caught").count(), 2);

        let job = Running::ready(format!("{launch} -H head,n1 {WAITS}"));
        job.signal(SIGKILL);
        job.wait();
        assert_hosts_are_clean();
    });
}

#[test]
fn a_task_prolog_and_slurms_gpus_reach_the_ranks() {
    cluster_with(&["-n", "2", "--gpus", "--task-prolog"], || {
        make_image("");
        write("/run/testbed/task-prolog", "#!/bin/sh\necho export A=prolog");
        let show = "sh -c 'echo $SLURMD_NODENAME $CUDA_VISIBLE_DEVICES $A'";
        for (options, a) in [("", " prolog"), ("--clearenv", "")] {
            let ran = ok(format!(
                "salloc -Q -N 2 -n 2 --gres gpu:2 prun --container '{BWRAP} {options}' --wdir / {show}"
            ));
            assert_eq!(ran.sorted(), [format!("n1 0,1{a}"), format!("n2 0,1{a}")]);
        }
    });
}

#[test]
fn farms_and_dvms_run_inside() {
    cluster(|| {
        make_image("");
        let ran = ok(format!(
            "prun --container '{BWRAP}' --wdir / -H head,n1 -q --array 1-2 cat /inside"
        ));
        assert_eq!(ran.stdout, "yes\nyes\n");
        sh(format!("prun-ctl dvm start --container '{BWRAP}' -H head,n1")).ended(0, &[]);
        assert_eq!(ok("prun --dvm --wdir / cat /inside").stdout, "yes\nyes\n");
        sh("prun --dvm --container env true").ended(2, &["give it to prun-ctl dvm start"]);
        sh("prun-ctl dvm stop").ended(0, &[]);
    });
}

#[test]
fn results_in_a_shipped_folder_must_be_collected() {
    everywhere(|place| {
        ok("rm -rf out; mkdir -p job");
        let prun =
            format!("prun --container 'bwrap --dev-bind / / --tmpfs /var/tmp' {place} --ship job");
        sh(format!("{prun} touch result")).ended(2, &["may be lost", "hint: add --collect"]);
        ok(format!("{prun} --collect out touch result && ls out/*/result"));
    });
}

#[test]
fn gdb_is_found_on_the_containers_path() {
    everywhere(|place| {
        ok("mkdir -p tools; ln -sf /usr/bin/gdb tools/own-gdb");
        let container = format!("env PATH={WORK}/tools:/usr/bin:/bin");
        let ran = ok(format!("prun --container '{container}' --debugger own-gdb {place} true"));
        assert_eq!(ran.stdout, "[0-1] stopped before main\n");
    });
}

#[test]
fn a_container_that_does_not_start_is_explained() {
    cluster_with(&["-n", "2", "--slurm"], || {
        ok(format!("'{ROOT}/tests/make-image' image"));
        write("deaf", "exec \"$@\" </dev/null");
        let hint = "hint: prun runs `COMMAND /bin/sh`";
        for launch in ["prun -H head", "prun -H n1,n2", "salloc -Q -N 2 prun"] {
            for (command, words) in [
                ("absent", ["absent: not found", hint]),
                ("bwrap --bind absent /", ["Can't find source path", hint]),
                ("sh deaf", ["gave it no standard input", hint]),
                (BWRAP, ["in the container: there is no glibc", "hint: use a static build"]),
            ] {
                let ran = sh(format!("{launch} --container '{command}' true")).ended(125, &words);
                assert_eq!(ran.stderr.matches("prun: error").count(), 1, "{ran}");
            }
        }
        sh("prun --container \"a 'b\" true").ended(2, &["--container", "quotes are closed"]);
        sh("prun --container env --mca plm_rsh_agent 'sh deaf ssh' -H n1 true")
            .ended(125, &["needs a remote shell that passes on standard input"]);
        sh("prun --container 'sh -c \"sleep 999\"' --launch-timeout 1 -H head,n1 true")
            .ended(125, &["did not answer"]);
    });
}

#[test]
fn the_explanation_may_arrive_after_slurm_has_reported_the_exit() {
    cluster_with(&["-n", "2", "--slurm"], || {
        write(
            "srun",
            r#"#!/bin/bash
               exec 3>&1
               errors=$(/usr/bin/srun "$@" 2>&1 >&3)
               status=$?
               sort --reverse <<<"$errors" >&2
               exit $status"#,
        );
        sh("chmod +x srun; PATH=$PWD:$PATH salloc -Q -N 2 prun --container absent true")
            .ended(125, &["absent: not found"]);
    });
}

#[test]
#[ignore = "needs the static build of tests/run-platforms"]
fn a_static_prun_needs_no_library_in_the_image() {
    cluster(|| {
        ok(format!("'{ROOT}/tests/make-image' image; echo yes >image/inside"));
        let ran = ok(format!(
            "'{ROOT}/target/static/prun' --container '{BWRAP}' -H head,n1 --wdir / cat /inside"
        ));
        assert_eq!(ran.stdout, "yes\nyes\n");
    });
}

#[test]
#[ignore = "needs the static build of tests/run-platforms"]
fn a_static_prun_loads_no_name_service_of_the_image() {
    cluster(|| {
        // This module crashes, as one that was built for another glibc does.
        write("trap.c", "__attribute__((constructor)) void trap(void) { __builtin_trap(); }");
        ok(format!(
            "'{ROOT}/tests/make-image' image; cp '{ROOT}/target/static/prun' image/bin
             mkdir image/lib; gcc -shared -nostdlib trap.c -o image/lib/libnss_trap.so.2
             printf '%s: trap files\\n' hosts passwd >image/etc/nsswitch.conf"
        ));
        sh(format!("{BWRAP} prun -H absent --launch-timeout 1 true")).ended(125, &["resolve"]);
    });
}
