//! A stored platform file chooses the same components as it did in the released version.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

const DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/released/files/platform");

fn features(output: &str) -> BTreeSet<&str> {
    output.lines().find_map(|line| line.strip_prefix("features: ")).unwrap().split(',').collect()
}

#[test]
fn a_stored_platform_file_chooses_the_released_features() {
    let recorded = |name: &str| fs::read_to_string(format!("{DIRECTORY}/{name}.out")).unwrap();
    // Features that were added since the release do not count.
    let everything = recorded("everything");
    for name in ["everything", "site", "no-schedulers"] {
        let output = Command::new(env!("CARGO_BIN_EXE_prun-platform"))
            .arg(format!("{DIRECTORY}/{name}"))
            .env("SITE_HAS_LSF", "no")
            .output()
            .unwrap();
        assert!(output.status.success(), "{name}: {}", String::from_utf8_lossy(&output.stderr));
        let chosen = features(str::from_utf8(&output.stdout).unwrap());
        assert_eq!(&chosen & &features(&everything), features(&recorded(name)), "{name}");
    }
}
