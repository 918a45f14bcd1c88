//! Hashes the source of all crates into `PRUN_BUILD`, by which two pruns know that they fit together,
//! and exports the symbols that debuggers look for.
//!
//! For the hash, only the files count. So debug, release and static builds of one source get the same hash, with
//! any features and any compiler.

use std::error::Error;
use std::fs;

fn main() -> Result<(), Box<dyn Error>> {
    let mut directories = vec!["launcher".into()];
    directories.extend(glob::glob("*/src")?.flatten());
    // This is FNV-1a. The hashers of the standard library may change with the compiler.
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for directory in directories {
        println!("cargo::rerun-if-changed={}", directory.display());
        for extension in ["rs", "sh"] {
            // The paths come in alphabetical order. Editors' hidden files are left out.
            for path in glob::glob(&format!("{}/**/[!.]*.{extension}", directory.display()))? {
                let path = path?;
                for &byte in path.as_os_str().as_encoded_bytes().iter().chain(&fs::read(&path)?) {
                    hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
                }
            }
        }
    }
    println!("cargo::rustc-env=PRUN_BUILD={hash:016x}");
    // Stripping keeps dynamic symbols.
    println!("cargo::rustc-link-arg-bin=prun=-Wl,--export-dynamic-symbol=MPIR_*");
    Ok(())
}
