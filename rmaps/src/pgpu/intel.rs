//! Intel. A card may have several tiles. `ZE_FLAT_DEVICE_HIERARCHY` says whether the numbers in
//! `ZE_AFFINITY_MASK` count cards (`COMPOSITE`) or tiles. Cards with tiles default to tiles.

use super::{Card, Find, Gpu, Machine, with_variable};

pub(super) static COMPONENT: mca::Component<Find> =
    mca::Component::new("intel", "Intel, through ZE_AFFINITY_MASK", find);

const MASK: &str = "ZE_AFFINITY_MASK";
pub(super) const HIERARCHY: &str = "ZE_FLAT_DEVICE_HIERARCHY";

fn find(machine: &Machine<'_>) -> Vec<Gpu> {
    let is_usable = |address: &String| {
        let files = machine.list(&format!("{}/{address}/drm", Machine::DEVICES));
        files
            .iter()
            .any(|file| file.starts_with("renderD") && machine.may_open(format!("dri/{file}")))
    };
    let usable = machine.controllers("0x8086").into_iter().filter(is_usable);
    let cards: Vec<_> = usable.map(|address| Card { address, uuid: None }).collect();
    let (mask, hierarchy) = (machine.variable(MASK), machine.variable(HIERARCHY));
    let counts_tiles = match (&hierarchy, &mask) {
        (Some(hierarchy), _) => hierarchy != "COMPOSITE",
        // `CARD.TILE` has a meaning only if cards are counted.
        (None, mask) => mask.as_ref().is_some_and(|it| !it.contains('.')),
    };
    let gpus = match (counts_tiles, &mask) {
        (false, _) => with_variable(machine.visible(&cards, MASK), HIERARCHY, "COMPOSITE"),
        (true, Some(_)) => {
            let tiles = cards.iter().flat_map(|card| vec![card.clone(); tile_count(machine, card)]);
            machine.visible(&Vec::from_iter(tiles), MASK)
        }
        (true, None) => all_tiles_of_each_card(machine, &cards),
    };
    // Another order would change the meaning of the user's mask.
    if mask.is_some() { gpus } else { with_variable(gpus, "ZE_ENABLE_PCI_ID_DEVICE_ORDER", "1") }
}

fn all_tiles_of_each_card(machine: &Machine<'_>, cards: &[Card]) -> Vec<Gpu> {
    let mut numbers = (0..).map(|number: usize| number.to_string());
    let gpu = |card| {
        let tiles = Vec::from_iter(numbers.by_ref().take(tile_count(machine, card)));
        Gpu { variables: vec![(MASK.into(), tiles.join(","))], near: machine.near(card) }
    };
    cards.iter().map(gpu).collect()
}

/// The xe driver lists `tileN` in the device's directory, and i915 `gtN` below its DRM card.
fn tile_count(machine: &Machine<'_>, card: &Card) -> usize {
    let device = format!("{}/{}", Machine::DEVICES, card.address);
    let count = |directory: &str, prefix: &str| {
        let is_numbered =
            |name: &&String| name.strip_prefix(prefix).is_some_and(|it| it.parse::<u8>().is_ok());
        machine.list(directory).iter().filter(is_numbered).count()
    };
    let drm = machine.list(&format!("{device}/drm"));
    let of_i915 = drm.iter().map(|name| count(&format!("{device}/drm/{name}/gt"), "gt"));
    of_i915.fold(count(&device, "tile").max(1), usize::max)
}
