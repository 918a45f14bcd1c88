//! The committed bindings are what bindgen makes of the headers. `bindings/regenerate` rewrites them.

use std::{env, fs};

fn check(file: &str, library: &str, header: &str, functions: &str) {
    let bindings = bindgen::builder()
        .header(header)
        .allowlist_function(functions)
        .dynamic_library_name(library)
        // Otherwise a missing symbol would panic at its first call.
        .dynamic_link_require_all(true)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::Prettyplease)
        .generate()
        .unwrap()
        .to_string();
    if env::var_os("REGENERATE_BINDINGS").is_some() {
        fs::write(file, &bindings).unwrap();
    }
    assert_eq!(fs::read_to_string(file).unwrap(), bindings, "run prm/bindings/regenerate");
}

#[test]
fn the_bindings_of_libslurm_are_current() {
    check(
        "bindings/slurm.rs",
        "Slurm",
        "/usr/include/slurm/slurm.h",
        "slurm_(api_version|init|get_rem_time)",
    );
}

#[test]
fn the_bindings_of_tm_are_current() {
    check("bindings/tm.rs", "Tm", "bindings/tm.h", "tm_.*");
}
