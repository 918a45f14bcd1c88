//! Each vendor on a stored tree. The trees are made up after the drivers' documented layout.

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
        [gpu("2", "4-7"), gpu("GPU-bb", "0-3")]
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
fn intel_keeps_the_tiles_that_were_allowed() {
    let gpu = |word, near| {
        format!(
            "ZE_AFFINITY_MASK={word} ZE_ENABLE_PCI_ID_DEVICE_ORDER=1 ZE_FLAT_DEVICE_HIERARCHY=COMPOSITE near {near}"
        )
    };
    assert_eq!(found("intel", &[]), [gpu("0", "0-3"), gpu("1", "4-7")]);
    assert_eq!(
        found("intel", &[("ZE_AFFINITY_MASK", "1.0,1.1")]),
        [gpu("1.0", "4-7"), gpu("1.1", "4-7")]
    );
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
