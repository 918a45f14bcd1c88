//! A node's own topology, from sysfs. hwloc's discovery alone takes longer than a whole launch.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use nix::sched::sched_getaffinity;
use nix::unistd::Pid;

use super::{Thread, Topology};
use crate::RangeSet;

/// Maps each CPU to the lowest-numbered CPU in the same object.
type Groups = HashMap<u32, u32>;

impl Topology {
    pub fn discover() -> Self {
        let set = sched_getaffinity(Pid::this()).ok();
        let is_allowed = |&cpu: &u32| set.is_none_or(|set| set.is_set(cpu as usize) == Ok(true));
        // `sched_getaffinity` fails only on a kernel with more CPUs than a `CpuSet` holds. Only
        // then is `/proc/self/status` read, because that is slower.
        let listed = || {
            let status = fs::read_to_string("/proc/self/status").ok()?;
            RangeSet::parse(
                status.lines().find_map(|it| it.strip_prefix("Cpus_allowed_list:"))?.trim(),
            )
        };
        let allowed = set.is_none().then(listed).flatten().unwrap_or_else(|| {
            (0..nix::sched::CpuSet::count() as u32).filter(is_allowed).collect()
        });
        Self::from_sysfs(Path::new("/sys/devices/system"), &allowed)
    }

    /// If sysfs has no topology, each allowed CPU counts as a core.
    fn from_sysfs(root: &Path, allowed: &RangeSet) -> Self {
        let text = |file: String| read_attribute(&root.join(file));
        let list = |file: String| RangeSet::parse(&text(file)?);
        let online =
            list("cpu/online".into()).filter(|online| allowed.iter().any(|it| online.contains(it)));
        let online = online.as_ref().unwrap_or(allowed);

        // One CPU's file lists all CPUs of its object, so the files of those CPUs are not read.
        let groups = |file: &str| {
            let mut groups = Groups::new();
            for cpu in online.iter() {
                if !groups.contains_key(&cpu) {
                    let members = list(format!("cpu/cpu{cpu}/{file}")).unwrap_or_default();
                    groups.extend(members.iter().map(|member| (member, cpu)));
                }
            }
            groups
        };
        let first = online.iter().next().unwrap_or(0);
        let levels: Vec<_> = (0..)
            .map_while(|index| text(format!("cpu/cpu{first}/cache/index{index}/level")))
            .collect();
        let cache = |level: &str| {
            let index = levels.iter().position(|it| it.trim() == level);
            index
                .map(|index| groups(&format!("cache/index{index}/shared_cpu_list")))
                .unwrap_or_default()
        };
        let mut domains = Groups::new();
        for node in list("node/has_cpu".into()).unwrap_or_default().iter() {
            let members = list(format!("node/node{node}/cpulist")).unwrap_or_default();
            domains
                .extend(members.iter().filter_map(|member| Some((member, members.span()?.start))));
        }
        let all = [
            groups("topology/core_siblings_list"),
            domains,
            cache("3"),
            cache("2"),
            cache("1"),
            groups("topology/thread_siblings_list"),
        ];

        let mut cpus: Vec<_> =
            online.iter().map(|os| (all.each_ref().map(|it| it.get(&os).copied()), os)).collect();
        cpus.sort_unstable();
        let efficient = efficiency_cores(online, text);
        let thread = |logical, os| Thread { logical, os, is_efficient: efficient.contains(os) };
        let ordered = (0..).zip(cpus).map(|(logical, (keys, os))| (keys, thread(logical, os)));
        Self::new(&Vec::from_iter(ordered.filter(|(_, thread)| allowed.contains(thread.os))))
    }
}

/// sysfs gives a whole attribute in one read, of at most a page. That saves two system calls for each file.
fn read_attribute(path: &Path) -> Option<String> {
    let mut page = [0; 4096];
    let length = fs::File::open(path).and_then(|mut file| file.read(&mut page)).ok()?;
    match length < page.len() {
        true => Some(String::from_utf8_lossy(&page[..length]).into_owned()),
        false => fs::read_to_string(path).ok(),
    }
}

/// The CPUs that are of a slower kind than the others. `text` reads a file below `devices/system`.
fn efficiency_cores(online: &RangeSet, text: impl Fn(String) -> Option<String>) -> RangeSet {
    if cfg!(target_arch = "x86_64") {
        // Intel's efficiency cores have performance counters of their own.
        let list = text("../cpu_atom/cpus".into());
        return list.and_then(|list| RangeSet::parse(&list)).unwrap_or_default();
    }
    let capacity = |cpu| text(format!("cpu/cpu{cpu}/cpu_capacity"))?.trim().parse::<u32>().ok();
    let capacities = Vec::from_iter(online.iter().map_while(|cpu| Some((cpu, capacity(cpu)?))));
    let fastest = capacities.iter().map(|&(_, capacity)| capacity).max().unwrap_or(0);
    // Performance cores differ a little among themselves, by their clock rates.
    let is_slow = |(_, capacity): &(u32, u32)| capacity * 4 < fastest * 3;
    capacities.into_iter().filter(is_slow).map(|(cpu, _)| cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Object;

    /// Two packages of two cores, numbered as Linux does on x86: second threads come last.
    fn server(allowed: &str) -> Topology {
        let root = tempfile::tempdir().unwrap();
        let write = |file: String, text: &str| {
            let path = root.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("cpu/online".into(), "0-7");
        write("node/has_cpu".into(), "0-1");
        for cpu in 0..8 {
            let (core, package) =
                (format!("{},{}", cpu % 4, cpu % 4 + 4), ["0-1,4-5", "2-3,6-7"][cpu % 4 / 2]);
            write(format!("cpu/cpu{cpu}/topology/thread_siblings_list"), &core);
            write(format!("cpu/cpu{cpu}/topology/core_siblings_list"), package);
            write(format!("node/node{}/cpulist", cpu % 4 / 2), package);
            for (index, (level, shared)) in
                [("1", &*core), ("1", &core), ("2", &core), ("3", package)].into_iter().enumerate()
            {
                write(format!("cpu/cpu{cpu}/cache/index{index}/level"), level);
                write(format!("cpu/cpu{cpu}/cache/index{index}/shared_cpu_list"), shared);
            }
        }
        Topology::from_sysfs(root.path(), &RangeSet::parse(allowed).unwrap())
    }

    #[test]
    fn sysfs_gives_what_hwloc_would() {
        let described = "pack:2 numa:1 l3:1 l2:2 l1:1 core:1 pu:2(indexes=0,4,1,5,2,6,3,7)";
        assert_eq!(server("0-7"), Topology::described(described).unwrap());
        assert_eq!(server("0-7").locality(&(4..8).into()), "SK1:L31:L22-3:L12-3:CR2-3:HT4-7:NM1");
    }

    #[test]
    fn a_core_with_one_allowed_thread_counts() {
        let topology = server("1,5-6");
        assert_eq!(topology.objects(Object::Core), [0..2, 2..3]);
        assert_eq!(topology.count(Object::Package), 2);
        assert_eq!(topology.logical_numbers(&(0..3).into()).to_string(), "2-3,5");
        assert_eq!(topology.os_numbers(&(2..3).into()).to_string(), "6");
    }

    #[test]
    fn efficiency_cores_are_told_apart() {
        let text = |file: String| match file.as_str() {
            "../cpu_atom/cpus" => Some("2-3\n".into()),
            "cpu/cpu0/cpu_capacity" | "cpu/cpu1/cpu_capacity" => Some("1024\n".into()),
            _ => Some("446\n".into()),
        };
        assert_eq!(efficiency_cores(&(0..4).into(), text), (2..4).into());
        assert!(efficiency_cores(&(0..4).into(), |_| None).is_empty());
    }

    #[test]
    fn without_sysfs_each_cpu_is_a_core() {
        let topology = Topology::from_sysfs(Path::new("/absent"), &(2..5).into());
        assert_eq!(
            [Object::Package, Object::L3, Object::Core].map(|it| topology.count(it)),
            [1, 0, 3]
        );
    }
}
