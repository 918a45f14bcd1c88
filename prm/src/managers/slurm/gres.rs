//! Giving the daemons' step all of the job's GPUs, before Slurm 23.11.
//!
//! A step that names no generic resources (GRES) repeats the job's request, such as `--gpus=4` or
//! `--gpus-per-task=1`. With one task on each node, that request fails or gives too few GPUs. So
//! the step asks for what the job holds on each node. Only `scontrol` reports that.

use std::collections::HashMap;

use crate::hosts::{expand_names, fold};

/// The value of `--gres` for each node of one job. It is empty if the job has no GPU.
pub(super) struct Requests(HashMap<String, String>);

impl Requests {
    /// From the output of `scontrol --details show job`, which may cover other jobs too.
    pub fn read(report: &str, job: &str) -> Self {
        let (mut gpus, mut per_node, mut is_wanted) = (Vec::new(), "", false);
        for line in report.lines() {
            let field = |name: &str| line.split_whitespace().find_map(|it| it.strip_prefix(name));
            if line.starts_with("JobId=") {
                is_wanted = field("JobId=") == Some(job);
            } else if is_wanted {
                gpus.extend(field("Nodes=").zip(field("GRES=").map(count_gpus)));
                per_node = field("TresPerNode=").unwrap_or(per_node);
            }
        }
        if gpus.iter().all(|&(_, count)| count == 0) {
            gpus.clear();
        }
        let of_nodes = gpus.into_iter().flat_map(|(list, count)| {
            expand_names(list).into_iter().flatten().map(move |it| (it, request(count, per_node)))
        });
        Self(of_nodes.collect())
    }

    pub fn of(&self, node: &str) -> Option<&str> {
        self.0.get(node).map(String::as_str)
    }

    /// The options of a step on nodes that have this `request`. Slurm 22.05 refuses the step if any
    /// node that is not excluded has fewer GPUs, even one outside the step's node list.
    pub fn options(&self, request: &str) -> Vec<String> {
        let others = self.0.iter().filter(|(_, it)| *it != request).map(|(node, _)| node.as_str());
        let mut others = Vec::from_iter(others);
        others.sort_unstable();
        let exclusion = (!others.is_empty()).then(|| format!("--exclude={}", fold(others)));
        exclusion.into_iter().chain([format!("--gres={request}")]).collect()
    }
}

/// `gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic(CNT:1)` has 3.
fn count_gpus(held: &str) -> u32 {
    let count = |item: &str| {
        let (what, _) = item.strip_prefix("gpu:")?.split_once('(')?;
        what.rsplit(':').next()?.parse::<u32>().ok()
    };
    held.split(',').filter_map(count).fold(0, u32::saturating_add)
}

/// The value of `--gres` for one node. It repeats the job's request per node, because a step may
/// not ask for more. The GPUs get no type, because a step may only name the types that the job
/// named.
fn request(gpus: u32, per_node: &str) -> String {
    let items = per_node.split(',').filter(|item| !item.is_empty());
    let mut items = Vec::from_iter(items.map(|it| it.trim_start_matches("gres:").to_owned()));
    // `mps` and `shard` are parts of GPUs, and cannot be asked for together with whole ones.
    let is_gpu = |item: &String| matches!(item.split(':').next(), Some("gpu" | "mps" | "shard"));
    if gpus > 0 && !items.iter().any(is_gpu) {
        items.push(format!("gpu:{gpus}"));
    }
    if items.is_empty() { "none".into() } else { items.join(",") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_node_is_asked_for_what_the_job_holds_there() {
        let report = "JobId=7 ArrayJobId=7
   JOB_GRES=gpu:6
     Nodes=n[1-2] CPU_IDs=0-1 Mem=0 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic(CNT:2)
     Nodes=n3 CPU_IDs=0 Mem=0 GRES=nic(CNT:1)
   TresPerNode=gres:nic:1
JobId=8 ArrayJobId=7
     Nodes=n1 CPU_IDs=2 Mem=0 GRES=nic(CNT:1)";
        let requests = Requests::read(report, "7");
        assert_eq!(["n2", "n3"].map(|it| requests.of(it).unwrap()), ["nic:1,gpu:3", "nic:1"]);
        assert_eq!(requests.options("nic:1"), ["--exclude=n[1-2]", "--gres=nic:1"]);
        assert_eq!(Requests::read(report, "8").of("n1"), None);
    }
}
