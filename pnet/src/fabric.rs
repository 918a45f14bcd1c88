//! A node's RDMA devices, from sysfs.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Config, FRAMEWORK};

const DEVICES: &str = "sys/class/infiniband";
/// Signs of what else MPI libraries probe for: Slingshot, Aries, Atos's BXI, and GPUs.
const OTHER_HARDWARE: [&str; 6] =
    ["sys/class/cxi", "dev/kgni0", "dev/bxi", "dev/nvidiactl", "dev/kfd", "dev/dxg"];

pub trait Fabric: Sync {
    fn drives(&self, device: &str) -> bool;
    /// Does what the fabric's libraries need of a launcher, and returns the ranks' variables.
    fn provide(&self, key: [u64; 2]) -> Vec<(&'static str, OsString)>;
}

/// Whether a device is Omni-Path's or True Scale's. Both are listed among the InfiniBand devices.
pub(crate) fn uses_psm(device: &str) -> bool {
    device.starts_with("hfi1") || device.starts_with("qib")
}

/// One port of a device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    /// As libraries name it: `mlx5_0:1`.
    pub name: String,
    pub fabric: String,
    pub is_active: bool,
    pub rate: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    pub devices: Vec<Device>,
    /// The node has more than shared memory and TCP, whether or not a component knows it.
    pub has_hardware: bool,
}

impl Config {
    pub fn inventory(&self) -> Inventory {
        let root = Path::new(&self.root);
        let found = entries(&root.join(DEVICES));
        let has_hardware =
            !found.is_empty() || OTHER_HARDWARE.iter().any(|it| root.join(it).exists());
        let mut devices = Vec::new();
        for (name, path) in found {
            let drives = |fabric: &&String| {
                FRAMEWORK
                    .component(fabric)
                    .and_then(|it| it.implementation)
                    .is_some_and(|it| it.drives(&name))
            };
            let Some(fabric) = self.fabrics.iter().find(drives) else { continue };
            devices.extend(entries(&path.join("ports")).into_iter().map(|(port, path)| {
                let read = |file| {
                    fs::read_to_string(path.join(file)).unwrap_or_default().trim().to_owned()
                };
                Device {
                    name: format!("{name}:{port}"),
                    fabric: fabric.clone(),
                    is_active: read("state").ends_with(": ACTIVE"),
                    rate: read("rate"),
                }
            }));
        }
        Inventory { devices, has_hardware }
    }
}

fn entries(directory: &Path) -> Vec<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let mut named =
        Vec::from_iter(entries.map(|it| (it.file_name().display().to_string(), it.path())));
    named.sort();
    named
}
