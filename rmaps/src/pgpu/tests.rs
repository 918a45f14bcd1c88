//! Each vendor's search, on a stored sysfs tree. The trees are written by hand from the drivers'
//! documented layout.

use super::*;
use crate::{Object, Topology};

/// Each GPU's variables and nearest CPUs.
fn found(tree: &str, variables: &[(&str, &str)]) -> Vec<String> {
    let describe = |gpu: Gpu| {
        let variables = gpu.variables.iter().map(|(name, value)| format!("{name}={value} "));
        format!("{}near {}", String::from_iter(variables), gpu.near)
    };
    search(tree, variables).into_iter().map(describe).collect()
}

fn search(tree: &str, variables: &[(&str, &str)]) -> Vec<Gpu> {
    let root = tempfile::tempdir().unwrap();
    let listing =
        fs::read_to_string(format!("{}/../tests/trees/{tree}", env!("CARGO_MANIFEST_DIR")))
            .unwrap();
    for (file, text) in listing.lines().filter_map(|line| line.split_once(' ')) {
        let path = root.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("\\n", "\n") + "\n").unwrap();
    }
    let search = Search {
        root: root.path().into(),
        ..Search::select(&Settings::default(), Vec::new()).unwrap()
    };
    search.run(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect())
}

#[test]
fn nvidia_counts_in_pci_order_and_skips_what_is_hidden() {
    let gpu = |word, near| {
        format!("CUDA_VISIBLE_DEVICES={word} CUDA_DEVICE_ORDER=PCI_BUS_ID near {near}")
    };
    assert_eq!(found("nvidia", &[]), [gpu("0", "0-3"), gpu("1", "0-3"), gpu("2", "4-7")]);
    assert_eq!(
        found("nvidia", &[("CUDA_VISIBLE_DEVICES", "2,GPU-bb,9,0")]),
        ["CUDA_VISIBLE_DEVICES=2 near 4-7", "CUDA_VISIBLE_DEVICES=GPU-bb near 0-3"],
        "the order that the user's numbers refer to stays"
    );
    for none in ["", "-1", "NoDevFiles"] {
        assert_eq!(found("nvidia", &[("CUDA_VISIBLE_DEVICES", none)]), [""; 0]);
    }
}

#[test]
fn amd_counts_in_the_kernels_order_under_both_of_its_filters() {
    assert_eq!(
        found("amd", &[]),
        ["ROCR_VISIBLE_DEVICES=0 near 4-7", "ROCR_VISIBLE_DEVICES=1 near 0-3"]
    );
    assert_eq!(
        found("amd", &[("ROCR_VISIBLE_DEVICES", "1,0"), ("HIP_VISIBLE_DEVICES", "1")]),
        ["ROCR_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0 near 4-7"]
    );
}

#[test]
fn amd_partitions_are_near_the_cpus_of_their_card() {
    assert_eq!(
        found("amd-partitions", &[]),
        ["ROCR_VISIBLE_DEVICES=0 near 4-7", "ROCR_VISIBLE_DEVICES=1 near 4-7"]
    );
}

#[test]
fn intel_masks_count_cards_or_tiles_as_the_runtime_does() {
    let check = |mask: Option<&str>, hierarchy: Option<&str>, more, gpus: [(&str, &str); 2]| {
        let given = [("ZE_AFFINITY_MASK", mask), (intel::HIERARCHY, hierarchy)];
        let given = Vec::from_iter(given.into_iter().filter_map(|(name, it)| Some((name, it?))));
        let wanted = gpus.map(|(word, near)| format!("ZE_AFFINITY_MASK={word} {more}near {near}"));
        assert_eq!(found("intel", &given), wanted);
    };
    let (cards, order) =
        ("ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE ", "ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 ");
    let both = format!("{cards}{order}");
    check(None, None, both.as_str(), [("0", "0-3"), ("1", "4-7")]);
    check(None, Some("FLAT"), order, [("0,1", "0-3"), ("2,3", "4-7")]);
    check(Some("0,1"), Some("FLAT"), "", [("0", "0-3"), ("1", "0-3")]);
    check(Some("2,3"), None, "", [("2", "4-7"), ("3", "4-7")]);
    check(Some("0,1"), Some("COMPOSITE"), cards, [("0", "0-3"), ("1", "4-7")]);
    check(Some("1.0,1.1"), None, cards, [("1.0", "4-7"), ("1.1", "4-7")]);
}

#[test]
fn gpus_that_are_near_the_same_cores_divide_them() {
    let shares = |description| {
        Topology::described(description)
            .unwrap()
            .with_gpus(search("nvidia", &[]))
            .objects(Object::Gpu)
            .to_vec()
    };
    assert_eq!(shares("pack:2 core:4 pu:1"), [0..2, 2..4, 4..8]);
    assert_eq!(shares("core:1 pu:2"), [0..2, 0..2, 0..2]);
}
