//! Flux's description of a set of resources, which it calls R. This reads version 1.

use serde::Deserialize;

use crate::hosts::{MAX_HOSTS, Mistake, expand_names};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Node {
    /// The number of the node's broker in the Flux instance.
    pub rank: u32,
    pub name: String,
    pub cores: u32,
    pub gpus: Vec<String>,
}

#[derive(Deserialize)]
struct Resources {
    execution: Execution,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "R_lite")]
    groups: Vec<Group>,
    /// Lists of host names. Together they have one name for each rank, in ascending order of ranks.
    #[serde(default)]
    nodelist: Vec<String>,
}

/// Nodes that have the same cores and GPUs. All three fields are sets of ids, such as `0-3,7`.
#[derive(Deserialize)]
struct Group {
    rank: String,
    children: Children,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Children {
    core: String,
    gpu: String,
}

/// The nodes in ascending order of ranks.
pub(super) fn parse(text: &str) -> Result<Vec<Node>, String> {
    let Resources { execution } = serde_json::from_str(text).map_err(|it| it.to_string())?;
    let mut nodes = Vec::new();
    for Group { rank, children } in &execution.groups {
        let (cores, gpus) = (ids(&children.core)?.len() as u32, ids(&children.gpu)?);
        for rank in ids(rank)? {
            let rank = rank.parse().map_err(|_| format!("{rank:?} is not a rank"))?;
            nodes.push(Node { rank, name: String::new(), cores, gpus: gpus.clone() });
        }
        if nodes.len() > MAX_HOSTS {
            return Err(Mistake::TooMany.to_string());
        }
    }
    nodes.sort_by_key(|node| node.rank);
    let names = expand_names(&execution.nodelist.join(",")).map_err(|it| it.to_string())?;
    if names.len() != nodes.len() {
        return Err(format!("it has {} host names for {} nodes", names.len(), nodes.len()));
    }
    Ok(nodes.into_iter().zip(names).map(|(node, name)| Node { name, ..node }).collect())
}

/// A set of ids is written like the range in a host name. The brackets are optional.
fn ids(set: &str) -> Result<Vec<String>, String> {
    match set.trim_matches(['[', ']']) {
        "" => Ok(Vec::new()),
        set => expand_names(&format!("[{set}]")).map_err(|mistake| mistake.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(groups: &str, names: &str) -> Result<Vec<String>, String> {
        let text = format!(r#"{{"execution": {{"R_lite": [{groups}], "nodelist": [{names}]}}}}"#);
        let line = |it: Node| format!("{} {} {} {}", it.rank, it.name, it.cores, it.gpus.join(","));
        Ok(parse(&text)?.into_iter().map(line).collect())
    }

    #[test]
    fn names_follow_the_order_of_ranks_and_not_that_of_groups() {
        let groups = r#"{"rank": "2,10", "children": {"core": "0-3,8", "gpu": "1-2"}},
                        {"rank": "3", "children": {"core": "5"}}"#;
        assert_eq!(
            summary(groups, r#""n[9,08]", "n9""#).unwrap(),
            ["2 n9 5 1,2", "3 n08 1 ", "10 n9 5 1,2"]
        );
    }

    #[test]
    fn mistakes_are_named() {
        let group = |ranks: &str| format!(r#"{{"rank": "{ranks}", "children": {{"core": "0"}}}}"#);
        let mistake = |ranks| summary(&group(ranks), r#""a""#).unwrap_err();
        assert_eq!(mistake("0-1"), "it has 1 host names for 2 nodes");
        assert_eq!(mistake("0-9999999999"), "the list is past the cap of 1048576 hosts");
        assert!(mistake("x").contains("is not a range"));
        assert!(parse("{}").unwrap_err().contains("missing field `execution`"));
    }
}
