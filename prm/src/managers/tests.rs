//! Allocations from the variables and files that schedulers are documented to give.

use crate::Scheduler;
use crate::hosts::entry::tests::summary;

/// `FILE` in a variable stands for a file with `text`.
fn detect(variables: &str, text: &str) -> String {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().to_str().unwrap();
    let pairs = variables.split(';').map(|pair| pair.split_once('=').unwrap());
    let environment =
        pairs.map(|(name, value)| (name.into(), value.replace("=FILE", path).into())).collect();
    let settings = mca::Settings::default();
    let installed = mca::pinstalldirs::Directories::find(&settings, &environment).unwrap();
    match Scheduler::detect(&settings, &installed, &environment, |skipped| panic!("{skipped}")) {
        Ok(Some(scheduler)) => summary(&scheduler.allocation.hosts),
        Ok(None) => "none".into(),
        Err(error) => error.to_string().replace(path, "FILE"),
    }
}

fn slurm(variables: &str) -> String {
    detect(
        &format!("JOB_ID=7;JOB_NODELIST=n[08-09],m;{variables}")
            .split(';')
            .map(|it| format!("SLURM_{it}"))
            .collect::<Vec<_>>()
            .join(";"),
        "",
    )
}

#[test]
fn slurm_gives_tasks_in_a_job_and_cpus_in_a_step() {
    let cpus = "JOB_CPUS_PER_NODE=8(x2),4;CPUS_PER_TASK=2";
    assert_eq!(slurm(&format!("{cpus};TASKS_PER_NODE=3(x2),1")), "n08=3 n09=3 m=1");
    // The shell of salloc, and from Slurm 26.05 also the batch script, have reserved step ids.
    for id in ["4294967290", "4294967291", "-5", "-6"] {
        assert_eq!(
            slurm(&format!("{cpus};TASKS_PER_NODE=3(x2),1;STEP_ID={id}")),
            "n08=3 n09=3 m=1"
        );
    }
    let inherited = "STEP_ID=0;STEP_TASKS_PER_NODE=1";
    assert_eq!(slurm(&format!("{cpus};TASKS_PER_NODE=1(x3);{inherited}")), "n08=1 n09=1 m=1");
    assert_eq!(slurm(&format!("{cpus};TASKS_PER_NODE=1(x3);STEP_ID=0")), "n08=4 n09=4 m=2");
    assert_eq!(slurm(&format!("{cpus};TASKS_PER_NODE=1")), "n08=4 n09=4 m=2");
}

#[test]
fn slurms_components_add_up() {
    let groups = "JOB_ID_HET_GROUP_0=7;JOB_NODELIST_HET_GROUP_0=a;TASKS_PER_NODE_HET_GROUP_0=1;JOB_NODELIST_HET_GROUP_1=a,b;TASKS_PER_NODE_HET_GROUP_1=2(x2)";
    assert_eq!(slurm(&format!("HET_SIZE=2;{groups}")), "a=3 b=2");
    assert_eq!(
        slurm(&format!("HET_SIZE=3;{groups}")),
        "SLURM_JOB_ID is set, but SLURM_JOB_NODELIST_HET_GROUP_2 is not"
    );
}

#[test]
fn the_other_schedulers_add_repeats_up() {
    assert_eq!(
        detect(
            "PBS_JOBID=9.s;PBS_ENVIRONMENT=PBS_BATCH;PBS_NODEFILE==FILE",
            "a.x\r\na.x\nb.x\na.x"
        ),
        "a.x=3 b.x=1"
    );
    assert_eq!(detect("LSB_JOBID=9;LSB_MCPU_HOSTS=a 4 b 2 a 1 ", ""), "a=5 b=2");
    assert_eq!(detect("LSB_JOBID=9;LSB_DJOB_HOSTFILE==FILE", "a\nb\nb\n"), "a=1 b=2");
    assert_eq!(
        detect(
            "SGE_ROOT=/s;JOB_ID=9;PE_HOSTFILE==FILE",
            "a 2 q1 0,0:0,1\n\nb 1 q1 UNDEFINED\na 1 q2 UNDEFINED\n"
        ),
        "a=3 b=1"
    );
    assert_eq!(detect("SGE_ROOT=/s;JOB_ID=9", ""), "none");
}

#[test]
fn a_broken_scheduler_is_an_error_that_names_the_culprit() {
    assert_eq!(
        slurm("TASKS_PER_NODE=4(x"),
        "SLURM_TASKS_PER_NODE=4(x: expected counts such as 4(x2),1"
    );
    assert_eq!(
        slurm("TASKS_PER_NODE=4(x2)"),
        "SLURM_TASKS_PER_NODE=4(x2): it has counts for 2 nodes, but the job has 3"
    );
    assert_eq!(
        slurm("TASKS_PER_NODE=1(x9999999999)"),
        "SLURM_TASKS_PER_NODE=1(x9999999999): the list is past the cap of 1048576 hosts"
    );
    assert_eq!(
        slurm("JOB_NODELIST=n[1-"),
        r#"SLURM_JOB_NODELIST=n[1-: "n[1-" is not a range such as [1-4,7]"#
    );
    assert_eq!(
        detect("SLURM_JOB_ID=7;SLURM_JOBID=7", ""),
        "SLURM_JOB_ID is set, but SLURM_JOB_NODELIST is not"
    );
    assert_eq!(
        detect("PBS_JOBID=9;PBS_ENVIRONMENT=x;PBS_NODEFILE==FILE", "\n"),
        "PBS_NODEFILE=FILE names no host"
    );
    assert!(
        detect("PBS_JOBID=9;PBS_ENVIRONMENT=x;PBS_NODEFILE=/absent", "")
            .starts_with("cannot read PBS_NODEFILE=/absent: No such")
    );
    assert!(detect("LSB_JOBID=9;LSB_MCPU_HOSTS=a 4 b", "").starts_with("LSB_MCPU_HOSTS: expected"));
    assert_eq!(
        detect("SGE_ROOT=/s;JOB_ID=9;PE_HOSTFILE==FILE", "a 1\nb"),
        "PE_HOSTFILE=FILE:2: expected a host and its slots"
    );
}
