//! Finding out what another program has done to a daemon's environment.
//!
//! `srun` and a container's command may set, change or unset variables before the daemon starts.
//! So one more variable goes with them, the baseline. It holds a hash of the name and of the value
//! of each variable that the program was started with.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use mca::Environment;

type Hash = [u8; 4];

fn hash(text: &OsStr) -> Hash {
    (BuildHasherDefault::<DefaultHasher>::default().hash_one(text) as u32).to_le_bytes()
}

pub(crate) fn of<'a>(variables: impl IntoIterator<Item = (&'a OsString, &'a OsString)>) -> String {
    let hashes = variables.into_iter().flat_map(|(name, value)| [hash(name), hash(value)]);
    hex::encode(Vec::from_iter(hashes.flatten()))
}

/// Makes the same changes to `ranks` that lead from the baseline to `daemon`, for the variables that
/// `is_wanted` accepts. `variable` names the baseline. Nothing changes if the daemon has none.
pub(crate) fn apply_changes(
    variable: &str,
    ranks: &mut Environment,
    daemon: &Environment,
    is_wanted: impl Fn(&OsStr) -> bool,
) {
    let baseline = daemon.get(OsStr::new(variable));
    let Some(Ok(bytes)) = baseline.map(|text| hex::decode(text.as_encoded_bytes())) else { return };
    let pairs: HashSet<&[u8]> = bytes.chunks_exact(2 * size_of::<Hash>()).collect();
    let names: HashSet<&[u8]> = pairs.iter().map(|pair| &pair[..size_of::<Hash>()]).collect();
    let was_unset = |name: &OsStr| !daemon.contains_key(name) && names.contains(&hash(name)[..]);
    ranks.retain(|name, _| !(was_unset(name) && is_wanted(name)));
    for (name, value) in daemon {
        let is_unchanged = pairs.contains([hash(name), hash(value)].as_flattened());
        if !is_unchanged && name != variable && is_wanted(name) {
            ranks.insert(name.clone(), value.clone());
        }
    }
}
