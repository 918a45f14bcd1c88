//! Real Slurm as sites set it up and as users nest it: prologs, GPUs, bound tasks and chains of jobs.

use std::collections::BTreeSet;

use crate::slurm::{batch, finished, slurm_with, submit};
use crate::support::*;

fn sorted(output: &str) -> Vec<&str> {
    let mut lines = Vec::from_iter(output.lines().map(str::trim));
    lines.sort_unstable();
    lines
}

#[test]
fn a_batch_script_is_not_taken_for_a_step() {
    slurm_with(&["-n", "2"], || {
        // The first is as under Slurm 26.05. The second hides slurmstepd, as a container does.
        let script =
            "SLURM_STEP_ID=-5 prun hostname; env -u SLURM_TASK_PID SLURM_STEP_ID=-5 prun hostname";
        let output = batch("-N2 --ntasks-per-node=1 --exclusive", script);
        assert_eq!(sorted(&output), ["n1", "n1", "n2", "n2"]);
    });
}

#[test]
fn a_job_is_not_taken_for_the_step_that_submitted_it() {
    slurm_with(&["-n", "2"], || {
        let sbatch = "srun -Q -n1 -w n1 sbatch -Q -o out --ntasks-per-node=1 --exclusive";
        ok(format!("{sbatch} -N2 --wrap 'prun hostname; env -u SLURM_TASK_PID prun hostname'"));
        assert_eq!(sorted(&finished()), ["n1", "n1", "n2", "n2"]);
        // Here the old step's variables also fit the new job.
        ok(format!("{sbatch} -w n1 --wrap 'prun hostname'"));
        assert_eq!(finished(), "n1\n");
        let salloc = "srun -Q -n1 -w n1 salloc -Q -w n2 -n1 --exclusive prun hostname";
        assert_eq!(ok(salloc).stdout, "n2\n");
    });
}

#[test]
fn a_job_is_not_taken_for_the_heterogeneous_job_that_submitted_it() {
    slurm_with(&["-n", "4"], || {
        ok(
            "salloc -Q -w n1 : -w n2 sbatch -Q -o out -w n[3-4] --ntasks-per-node=2 --wrap 'prun hostname'",
        );
        assert_eq!(sorted(&finished()), ["n3", "n3", "n4", "n4"]);
    });
}

#[test]
fn a_login_that_slurm_adopted_is_no_allocation() {
    cluster(|| {
        assert_eq!(ok("SLURM_JOB_ID=7 prun -n 2 hostname").stdout, "head\nhead\n");
        assert_eq!(ok("SLURM_JOB_ID=7 prun -H n1,n2 hostname").sorted(), ["n1", "n2"]);
    });
}

#[test]
fn ranks_get_what_the_task_prolog_does_on_their_node() {
    slurm_with(&["-n", "2", "--task-prolog"], || {
        ok("for line in 'export SCRATCH=/scratch/$SLURMD_NODENAME' 'unset GONE' 'export OMP_NUM_THREADS=9'
            do echo \"echo $line\"; done >>/run/testbed/task-prolog");
        let scratch = "sh -c 'echo $SCRATCH $MINE'";
        let both = ["/scratch/n1", "/scratch/n2"];
        assert_eq!(sorted(&batch("-N2", &format!("prun {scratch}"))), both);
        assert_eq!(ok(format!("salloc -Q -N2 prun {scratch}")).sorted(), both);
        assert_eq!(ok(format!("salloc -Q -N2 prun -x SCRATCH=x {scratch}")).sorted(), ["x", "x"]);

        // Nothing else comes from the daemon's environment.
        let selected =
            format!("MINE=1 salloc -Q -N2 prun --mca pmdl_base_forward selected {scratch}");
        assert_eq!(ok(selected).sorted(), both);
        let dvm = format!(
            "MINE=old prun-ctl dvm start >/dev/null; MINE=new prun --dvm {scratch}; prun-ctl dvm stop"
        );
        write("dvm", dvm);
        assert_eq!(ok("salloc -Q -N2 sh dvm").sorted(), ["/scratch/n1 new", "/scratch/n2 new"]);

        let rest = "GONE=1 OMP_NUM_THREADS=1 HOSTNAME=head salloc -Q -N2 -n3 prun -n 1 \
            sh -c 'echo ${GONE-unset} $OMP_NUM_THREADS $SLURM_NTASKS $HOSTNAME $PRUN_SRUN_VARIABLES'";
        assert_eq!(ok(rest).stdout, "unset 1 3\n");
    });
}

#[test]
fn on_slingshot_the_launchers_node_is_in_the_step() {
    slurm_with(&["-n", "2", "--task-prolog"], || {
        // As Slurm's plug-in does, this gives each step a network, and the batch script none.
        ok(
            "echo '[ -z $SLURM_STEP_ID ] || echo export SLINGSHOT_VNIS=10$SLURM_STEP_ID' >>/run/testbed/task-prolog",
        );
        let script = "unshare --mount bash -c \
            'mount -t tmpfs tmpfs /sys/class; mkdir /sys/class/cxi; prun printenv SLINGSHOT_VNIS'";
        assert_eq!(batch("-N2", script), "100\n100\n");
    });
}

#[test]
fn ranks_see_all_of_the_jobs_gpus_on_their_node() {
    slurm_with(&["-n", "3", "--gpus"], || {
        let launch = "prun -N 1 sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES $SLURM_JOB_GPUS $SLURM_GPUS_ON_NODE'";
        let (two, one) = ("0,1 0,1 2", "0 0 1");
        for (request, expected) in [
            ("-N2 -n4 --gpus=4", &[two, two][..]),
            ("-N2 --ntasks-per-node=2 --gpus-per-task=fake:1", &[two, two]),
            ("-N2 -n4 --exclusive", &[two, two]),
            ("-N2 --gres=gpu:1", &[one, one]),
            ("-N2 --gpus=2 --exclusive", &[two, two]),
            // Slurm gives a step no more than the job asked for on each node.
            ("-N2 --gpus-per-node=fake:1 --exclusive", &[two, one]),
            ("-N3 -n5 --gpus-per-task=1", &[two, two, one]),
            ("-w n1 --gpus=1 : -w n2 -n2 --gpus-per-task=1 : -w n3", &[one, two, ""]),
        ] {
            let expected =
                (1..).zip(expected).map(|(n, gpus)| format!("n{n} {gpus}").trim().to_owned());
            assert_eq!(sorted(&batch(request, launch)), Vec::from_iter(expected), "{request}");
        }
    });
}

#[test]
fn ranks_are_not_confined_to_the_core_of_a_bound_shell() {
    slurm_with(&["-n", "2", "--affinity"], || {
        write("cpus", "echo $(hostname) $(grep Cpus_allowed_list /proc/self/status | cut -f2)");
        let count_places = |srun: &str| {
            let ran = ok(format!("srun -Q {srun}"));
            BTreeSet::from_iter(ran.stdout.lines()).len()
        };
        let first_task = "sh -c '[ $SLURM_PROCID != 0 ] || prun --map-by core \"$@\" sh cpus' -";
        assert_eq!(count_places(&format!("-N2 -n4 {first_task}")), 4);
        assert_eq!(count_places(&format!("-w n1 -n2 {first_task} -H localhost:2")), 2);
        // A launch that fits its task's CPUs stays on them.
        assert_eq!(count_places("-w n1 -n2 prun -n 1 sh cpus"), 2);
    });
}

/// Ranks that say which signals they get, until the file `stop` exists. A shell would merge repeats.
const COUNTING: &str = r#"python3 -c 'import os, signal
names = {signal.SIGUSR1: b"USR1\n", signal.SIGUSR2: b"USR2\n"}
signal.pthread_sigmask(signal.SIG_BLOCK, names)
os.write(1, b"ready\n")
while not os.path.exists("stop"):
    if info := signal.sigtimedwait(names, 0.1):
        os.write(1, names[info.si_signo])'"#;
/// The task that receives the signals has blocked them.
const IS_LISTENING: &str = "for p in $(pgrep -f '^[^ ]*prun --slurm-signals'); do ls -l /proc/$p/fd; done | grep -q signalfd";

#[test]
fn the_signal_of_sbatch_reaches_the_ranks_of_a_one_node_job_once() {
    slurm_with(&["-n", "1"], || {
        allow_more_time();
        let job =
            submit("-n2 -t 60 --signal=USR1@600", &format!("prun {COUNTING}; echo status $?"));
        until(&format!("[ $(grep -c ready out) = 2 ] && {IS_LISTENING}"));
        // The warning is now due. Slurm looks at time limits twice a minute.
        ok(format!("scontrol update job {job} TimeLimit=9"));
        ok("until [ $(grep -c USR1 out) -ge 2 ]; do sleep 0.1; done");
        ok(format!("scancel --signal USR2 {job}"));
        until("[ $(grep -c USR2 out) -ge 2 ] && touch stop");
        assert_eq!(finished(), "ready\nready\nUSR1\nUSR1\nUSR2\nUSR2\nstatus 0\n");
    });
}

#[test]
fn the_step_for_signals_passes_on_sigterm_and_ends_with_its_launcher() {
    slurm_with(&["-n", "1"], || {
        let script = format!(
            "prun {COUNTING}; echo status $?; prun {COUNTING}; until [ -e stop ]; do sleep 0.1; done"
        );
        let job = submit("-n2", &script);
        until(&format!("[ $(grep -c ready out) = 2 ] && {IS_LISTENING}"));
        ok(format!("scancel --signal TERM {job}"));
        until("grep -q 'status 143' out && [ $(grep -c ready out) = 4 ]");
        until(&format!("[ \"$(squeue -hs -o %i | grep -v batch)\" = {job}.1 ] && {IS_LISTENING}"));
        // The worker is killed, and its guard then kills srun.
        ok("kill -9 $(pgrep -nf '^prun python3')");
        until("! pgrep -x prun && touch stop");
        finished();
    });
}

#[test]
fn a_launch_that_gets_signals_anyway_starts_no_step_for_them() {
    slurm_with(&["-n", "2"], || {
        // Long enough for the step to start, if it were going to.
        let steps = "-n 1 sh -c 'sleep 2; squeue -hs -o %j | grep -cx prun; true'";
        assert_eq!(batch("-N2", &format!("prun {steps}")), "1\n");
        assert_eq!(batch("-N1", &format!("prun --mca plm_slurm_signal_step 0 {steps}")), "0\n");
        assert_eq!(ok(format!("srun -Q -J outer -n1 prun {steps}")).stdout, "0\n");
    });
}
