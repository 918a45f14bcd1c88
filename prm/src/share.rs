//! The variables that keep another launcher in a task to that task's share of the hosts.
//!
//! There are two kinds. A scheduler's variables are rewritten, so that the job seems to have only
//! the share. The launchers' own settings get host files, and lose their binding. prun reads those
//! settings too, so an inner prun takes them back with [`forget_share`].

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::Arc;

use mca::Environment;

use crate::hosts::{expand_names, fold};

/// Records the launchers' settings that were changed, as quoted words. Each setting has three: its
/// name, the task's value and the user's value. A value is `=TEXT`, or empty if it is not set.
const RECORD: &str = "PRUN_SHARE";

/// A variable's name with its new value. `None` removes the variable.
type Change = (OsString, Option<OsString>);

/// The changes to `environment` for a task that has these hosts and slots. The task runs on the
/// first host, which is this one, and is already bound to its cores. Host files are written into
/// `directory`, so this blocks.
pub fn describe_share(
    hosts: &[(Arc<str>, u32)],
    environment: &Environment,
    directory: &Path,
) -> io::Result<Vec<Change>> {
    let hosts = hosts.iter().map(|(name, slots)| (&**name, *slots)).collect();
    let share = Share { hosts, environment, directory };
    let scheduler = [share.slurm()?, share.pbs()?, share.lsf()?, share.grid_engine()?].concat();
    let mut settings = share.launcher_settings(!scheduler.is_empty())?;
    settings.retain(|(name, value)| environment.get(name) != value.as_ref());
    let encode = |value: Option<&OsString>| {
        value.map(|text| [b"=", text.as_bytes()].concat()).unwrap_or_default()
    };
    let words = Vec::from_iter(settings.iter().flat_map(|(name, value)| {
        [name.as_bytes().to_vec(), encode(value.as_ref()), encode(environment.get(name))]
    }));
    let record =
        shlex::bytes::try_join(words.iter().map(Vec::as_slice)).map_err(io::Error::other)?;
    Ok([scheduler, settings, vec![set(RECORD, OsString::from_vec(record))]].concat())
}

/// Gives the launchers' settings back the values that they had before [`describe_share`]. A setting
/// that the task has changed since then keeps the task's value.
pub fn forget_share(environment: &mut Environment) {
    restore(environment, |_| true);
    environment.remove(OsStr::new(RECORD));
}

/// Like [`forget_share`], but only for Intel MPI's count for all hosts. A prun that keeps to the
/// share reads each host's own count from the host file.
pub fn forget_count_for_all_hosts(environment: &mut Environment) {
    restore(environment, |name| name == "I_MPI_PERHOST");
}

fn restore(environment: &mut Environment, is_wanted: impl Fn(&OsStr) -> bool) {
    let Some(record) = environment.get(OsStr::new(RECORD)).cloned() else { return };
    let decode = |word: &[u8]| word.strip_prefix(b"=").map(|it| OsStr::from_bytes(it).to_owned());
    for words in shlex::bytes::split(record.as_bytes()).unwrap_or_default().chunks_exact(3) {
        let name = OsStr::from_bytes(&words[0]);
        if is_wanted(name) && environment.get(name) == decode(&words[1]).as_ref() {
            environment.remove(name);
            environment.extend(decode(&words[2]).map(|value| (name.to_owned(), value)));
        }
    }
}

fn set(name: &str, value: impl Into<OsString>) -> Change {
    (name.into(), Some(value.into()))
}

fn remove(name: &str) -> Change {
    (name.into(), None)
}

struct Share<'a> {
    hosts: Vec<(&'a str, u32)>,
    environment: &'a Environment,
    directory: &'a Path,
}

impl Share<'_> {
    fn launcher_settings(&self, has_scheduler: bool) -> io::Result<Vec<Change>> {
        // The user's name for this host may be one that only ssh knows. A launcher would take it
        // for another host.
        let own_name = nix::unistd::gethostname()?;
        let (own_name, mut hosts) = (own_name.to_string_lossy(), self.hosts.clone());
        if !has_scheduler {
            hosts[0].0 = &own_name;
        }
        let file = |separator: &str| {
            self.write(hosts.iter().map(|(name, slots)| format!("{name}{separator}{slots}\n")))
        };
        let open_mpi = file(" slots=")?;
        // Both Hydras read the scheduler's variables if they have no file. That is better, because
        // Intel MPI ignores the counts in a file. It only takes one count for all hosts.
        let hydra = (!has_scheduler).then(|| file(":")).transpose()?;
        let per_host = hosts.iter().map(|&(_, slots)| slots).min().filter(|_| !has_scheduler);
        // The values that turn binding off have unusual spellings. So `forget_share` can tell them
        // from a `none` or `off` that the task sets.
        let mut settings = vec![
            set("OMPI_MCA_orte_default_hostfile", &open_mpi),
            set("PRTE_MCA_prte_default_hostfile", &open_mpi),
            set("OMPI_MCA_hwloc_base_binding_policy", "NONE"),
            set("PRTE_MCA_hwloc_default_binding_policy", "NONE"),
            ("HYDRA_HOST_FILE".into(), hydra.clone()),
            ("I_MPI_HYDRA_HOST_FILE".into(), hydra),
            ("I_MPI_PERHOST".into(), per_host.map(|count| count.to_string().into())),
            remove("I_MPI_HYDRA_HOSTS_GROUP"),
            remove("HYDRA_BINDING"),
            set("I_MPI_PIN", "disable"),
        ];
        // Hydra asks the scheduler to start even its local ranks, and those are not on the task's
        // cores.
        if has_scheduler && hosts.len() == 1 {
            settings.extend([set("HYDRA_LAUNCHER", "fork"), set("I_MPI_HYDRA_BOOTSTRAP", "fork")]);
        }
        Ok(settings)
    }

    fn slurm(&self) -> io::Result<Vec<Change>> {
        let Some(all) = self.text("SLURM_JOB_NODELIST").or(self.text("SLURM_NODELIST")) else {
            return Ok(Vec::new());
        };
        // Open MPI and Hydra expect srun to number their daemons in the order of the node list,
        // but srun keeps the job's order.
        let (all, mut hosts) = (expand_names(all).unwrap_or_default(), self.hosts.clone());
        hosts.sort_by_cached_key(|(name, _)| all.iter().position(|it| it == name));
        // Intel MPI reads unequal counts correctly only from a list with ranges. But folding also
        // sorts the names.
        let names = Vec::from_iter(hosts.iter().map(|&(name, _)| name));
        let folded = fold(names.iter().copied());
        let keeps_order = expand_names(&folded).is_ok_and(|it| it == names);
        let list = if keeps_order { folded } else { names.join(",") };
        let cpus = self.text("SLURM_CPUS_PER_TASK").and_then(|it| it.parse().ok()).unwrap_or(1);
        let counts = |factor: u32| {
            let counts = hosts.iter().map(|(_, slots)| slots.saturating_mul(factor).to_string());
            Vec::from_iter(counts).join(",")
        };
        // The hosts take turns, because Hydra starts one proxy on each of the file's first lines.
        let most = hosts.iter().map(|&(_, slots)| slots).max().unwrap_or(0);
        let turns =
            (0..most).flat_map(|turn| hosts.iter().filter(move |&&(_, slots)| slots > turn));
        let file = self.write(turns.map(|(name, _)| format!("{name}\n")))?;
        let mut changes = vec![
            set("SLURM_JOB_NODELIST", &list),
            set("SLURM_NODELIST", &list),
            set("SLURM_JOB_NUM_NODES", hosts.len().to_string()),
            set("SLURM_NNODES", hosts.len().to_string()),
            set("SLURM_NTASKS", self.slots().to_string()),
            set("SLURM_NPROCS", self.slots().to_string()),
            set("SLURM_TASKS_PER_NODE", counts(1)),
            set("SLURM_JOB_CPUS_PER_NODE", counts(cpus)),
            set("SLURM_CPUS_ON_NODE", self.hosts[0].1.saturating_mul(cpus).to_string()),
            // srun gets the job's nodes from the controller, so only this file limits it.
            set("SLURM_HOSTFILE", file),
            // Otherwise srun waits for the steps of prun's daemons and of other tasks.
            set("SLURM_OVERLAP", "1"),
            // Steps that overlap would all be bound to the same cores.
            set("SLURM_CPU_BIND", "none"),
        ];
        // srun reads these as options, and they were meant for the whole job.
        #[rustfmt::skip]
        let of_job = [
            "SLURM_NTASKS_PER_*", "SLURM_DISTRIBUTION", "SLURM_ARBITRARY_NODELIST", "SLURM_EXCLUSIVE",
            "SLURM_CPU_BIND_*", "SLURM_GPUS",
        ];
        let is_of_job =
            |name: &&OsString| of_job.iter().any(|it| mca::name_matches(it, name.as_bytes()));
        changes.extend(self.environment.keys().filter(is_of_job).map(|name| (name.clone(), None)));
        Ok(changes)
    }

    fn pbs(&self) -> io::Result<Vec<Change>> {
        if self.text("PBS_NODEFILE").is_none() {
            return Ok(Vec::new());
        }
        let mut changes = vec![set("PBS_NODEFILE", self.write_line_per_slot()?)];
        // Only Torque has these.
        let counts = [
            set("PBS_NP", self.slots().to_string()),
            set("PBS_NUM_NODES", self.hosts.len().to_string()),
            set("PBS_NUM_PPN", self.hosts[0].1.to_string()),
        ];
        changes.extend(counts.into_iter().filter(|(name, _)| self.environment.contains_key(name)));
        Ok(changes)
    }

    fn lsf(&self) -> io::Result<Vec<Change>> {
        if self.text("LSB_JOBID").is_none() {
            return Ok(Vec::new());
        }
        let pairs = self.hosts.iter().map(|(name, slots)| format!("{name} {slots}"));
        let file = self.write_line_per_slot()?;
        Ok(vec![
            set("LSB_MCPU_HOSTS", Vec::from_iter(pairs).join(" ")),
            set("LSB_HOSTS", Vec::from_iter(self.name_per_slot()).join(" ")),
            set("LSB_DJOB_HOSTFILE", &file),
            set("LSB_DJOB_RANKFILE", &file),
            set("LSB_DJOB_NUMPROC", self.slots().to_string()),
            // Open MPI would place and bind its ranks by this file, which covers the whole job.
            remove("LSB_AFFINITY_HOSTFILE"),
        ])
    }

    fn grid_engine(&self) -> io::Result<Vec<Change>> {
        if self.text("PE_HOSTFILE").is_none() {
            return Ok(Vec::new());
        }
        let queue = self.text("QUEUE").unwrap_or("UNDEFINED");
        let line =
            |(name, slots): &(&str, u32)| format!("{name} {slots} {queue}@{name} UNDEFINED\n");
        Ok(vec![
            set("PE_HOSTFILE", self.write(self.hosts.iter().map(line))?),
            set("NSLOTS", self.slots().to_string()),
            set("NHOSTS", self.hosts.len().to_string()),
        ])
    }

    /// An empty variable counts as unset.
    fn text(&self, name: &str) -> Option<&str> {
        self.environment.get(OsStr::new(name))?.to_str().filter(|text| !text.is_empty())
    }

    fn slots(&self) -> u32 {
        self.hosts.iter().map(|(_, slots)| slots).sum()
    }

    fn name_per_slot(&self) -> impl Iterator<Item = &str> {
        self.hosts.iter().flat_map(|&(name, slots)| std::iter::repeat_n(name, slots as usize))
    }

    fn write_line_per_slot(&self) -> io::Result<OsString> {
        self.write(self.name_per_slot().map(|name| format!("{name}\n")))
    }

    /// Returns the file's path. Shares with the same lines get the same file, so it is replaced in
    /// one step: a launcher may be reading it.
    fn write(&self, lines: impl Iterator<Item = String>) -> io::Result<OsString> {
        let text = String::from_iter(lines);
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&text);
        let path = self.directory.join(format!("hosts-{hash:016x}"));
        let mut file = tempfile::NamedTempFile::new_in(self.directory)?;
        file.write_all(text.as_bytes())?;
        file.persist(&path)?;
        Ok(path.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scheduler;
    use crate::hosts::entry::tests::summary;

    fn parse(variables: &str) -> Environment {
        let pairs = variables.split(';').map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(name, value)| (name.into(), value.into())).collect()
    }

    fn in_task(variables: &str, directory: &Path) -> Environment {
        let (hosts, mut environment) = ([("n3".into(), 1), ("n1".into(), 2)], parse(variables));
        for (name, value) in describe_share(&hosts, &environment, directory).unwrap() {
            environment.remove(&name);
            environment.extend(value.map(|value| (name, value)));
        }
        environment
    }

    #[test]
    fn each_schedulers_job_has_only_the_share() {
        let directory = tempfile::tempdir().unwrap();
        let slurm = "SLURM_JOB_ID=7;SLURM_JOB_NODELIST=n[1-4];SLURM_TASKS_PER_NODE=4(x4)";
        for (variables, expected) in [
            (slurm, "n1=2 n3=1"),
            (&format!("{slurm};SLURM_STEP_ID=0;SLURM_CPUS_PER_TASK=2"), "n1=2 n3=1"),
            ("PBS_JOBID=9;PBS_ENVIRONMENT=PBS_BATCH;PBS_NODEFILE=/absent", "n3=1 n1=2"),
            ("LSB_JOBID=9;LSB_MCPU_HOSTS=n1 4 n2 4 n3 4", "n3=1 n1=2"),
            ("SGE_ROOT=/s;JOB_ID=9;PE_HOSTFILE=/absent", "n3=1 n1=2"),
        ] {
            let (environment, settings) =
                (in_task(variables, directory.path()), Default::default());
            let installed = mca::pinstalldirs::Directories::find(&settings, &environment).unwrap();
            let found = Scheduler::detect(&settings, &installed, &environment, |_| ());
            assert_eq!(summary(&found.unwrap().unwrap().allocation.hosts), expected, "{variables}");
        }
    }

    #[test]
    fn the_file_for_srun_starts_with_each_host_once() {
        let directory = tempfile::tempdir().unwrap();
        let environment = in_task("SLURM_JOB_NODELIST=n[1-4]", directory.path());
        let text = std::fs::read_to_string(&environment[OsStr::new("SLURM_HOSTFILE")]).unwrap();
        assert_eq!(text, "n1\nn3\nn1\n");
    }

    #[test]
    fn an_inner_prun_sees_only_the_users_settings() {
        let directory = tempfile::tempdir().unwrap();
        let users =
            "HYDRA_HOST_FILE=my 'hosts';HYDRA_BINDING=core;I_MPI_PERHOST=;I_MPI_PIN=disable";
        let mut environment = in_task(users, directory.path());
        assert!(!environment.contains_key(OsStr::new("HYDRA_BINDING")));
        let of_line = "OMPI_MCA_hwloc_base_binding_policy=none;I_MPI_HYDRA_HOST_FILE=other";
        environment.extend(parse(of_line));
        forget_share(&mut environment);
        assert_eq!(environment, parse(&format!("{users};{of_line}")));
    }
}
