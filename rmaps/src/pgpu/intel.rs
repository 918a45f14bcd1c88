//! Intel. Level Zero is told to number whole cards, by PCI address.

use super::{Card, Find, Gpu, Machine, with};

pub(super) static COMPONENT: mca::Component<Find> =
    mca::Component::new("intel", "Intel, through ZE_AFFINITY_MASK", find);

fn find(machine: &Machine<'_>) -> Vec<Gpu> {
    let is_usable = |address: &String| {
        let files = machine.list(&format!("{}/{address}/drm", Machine::DEVICES));
        files
            .iter()
            .any(|file| file.starts_with("renderD") && machine.may_open(format!("dri/{file}")))
    };
    let usable = machine.controllers("0x8086").into_iter().filter(is_usable);
    let cards: Vec<_> = usable.map(|address| Card { address, uuid: None }).collect();
    let gpus =
        with(machine.visible(&cards, "ZE_AFFINITY_MASK"), "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1");
    with(gpus, "ZE_FLAT_DEVICE_HIERARCHY", "COMPOSITE")
}
