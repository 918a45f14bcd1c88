//! AMD. ROCm numbers GPUs as the kernel's KFD topology does, which is often not PCI order.

use super::{Card, Find, Gpu, Machine, field, with_variable};

pub(super) static COMPONENT: mca::Component<Find> =
    mca::Component::new("amd", "AMD, through ROCR_VISIBLE_DEVICES", find);

const NODES: &str = "sys/class/kfd/kfd/topology/nodes";
/// HIP uses the first of these variables that is set. It selects among the GPUs that
/// `ROCR_VISIBLE_DEVICES` leaves visible.
const SECOND_FILTERS: [&str; 3] =
    ["HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];

fn find(machine: &Machine<'_>) -> Vec<Gpu> {
    let card = |node: usize| {
        let properties = machine.read(format!("{NODES}/{node}/properties"));
        let number = |name| field(&properties, name)?.parse::<u64>().ok();
        let (domain, location) = (number("domain").unwrap_or(0), number("location_id")?);
        let is_usable = number("simd_count")? > 0
            && machine.may_open(format!("dri/renderD{}", number("drm_render_minor")?));
        let device = format!("{domain:04x}:{:02x}:{:02x}", location >> 8, location >> 3 & 0x1f);
        // For a partition of a card, the kernel puts its number where the PCI function would be.
        let address = Some(format!("{device}.{}", location & 7))
            .filter(|it| !machine.list(&format!("{}/{it}", Machine::DEVICES)).is_empty());
        is_usable.then(|| Card {
            address: address.unwrap_or_else(|| format!("{device}.0")),
            uuid: number("unique_id").map(|id| format!("GPU-{id:016x}")),
        })
    };
    let cards: Vec<_> = (0..machine.list(NODES).len()).filter_map(card).collect();
    let mut gpus = machine.visible(&cards, "ROCR_VISIBLE_DEVICES");
    if let Some(list) = SECOND_FILTERS.iter().find_map(|name| machine.variable(name)) {
        gpus = list
            .split(',')
            .map_while(|word| gpus.get(word.trim().parse::<usize>().ok()?).cloned())
            .collect();
    }
    let set = SECOND_FILTERS.iter().filter(|name| machine.variable(name).is_some());
    set.fold(gpus, |gpus, name| with_variable(gpus, name, "0"))
}
