//! NVIDIA. CUDA numbers the fastest GPU first, unless it is told to go by PCI address.

use super::{Card, Find, Gpu, Machine, field, with_variable};

pub(super) static COMPONENT: mca::Component<Find> =
    mca::Component::new("nvidia", "NVIDIA, through CUDA_VISIBLE_DEVICES", find);

const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

fn find(machine: &Machine<'_>) -> Vec<Gpu> {
    let card = |address: String| {
        let information = machine.read(format!("proc/driver/nvidia/gpus/{address}/information"));
        let is_usable =
            machine.may_open(format!("nvidia{}", field(&information, "Device Minor:")?));
        is_usable.then(|| Card { address, uuid: field(&information, "GPU UUID:").map(Into::into) })
    };
    let cards: Vec<_> = machine.controllers("0x10de").into_iter().filter_map(card).collect();
    let gpus = machine.visible(&cards, VISIBLE);
    // Another order would change the meaning of the user's numbers.
    match machine.variable(VISIBLE) {
        Some(_) => gpus,
        None => with_variable(gpus, "CUDA_DEVICE_ORDER", "PCI_BUS_ID"),
    }
}
