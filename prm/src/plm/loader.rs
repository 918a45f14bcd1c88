//! Checking that a host has the dynamic loader that prun's binary needs.
//!
//! Without the loader a shell only says that prun is "not found", although the file is there.

use std::fs::File;
use std::os::unix::fs::FileExt;

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::NativeEndian;

use super::link_error::{NO_LOADER, OTHER_CPU};

/// Shell commands that name the cause and exit, if the loader of `binary` is missing. Each kind of CPU
/// has its own path for it, so it is missing on another kind too. `None` for a static binary.
pub(super) fn check(binary: &str) -> Option<String> {
    let loader = loader_of(binary)?;
    let loader = shlex::try_quote(&loader).ok()?;
    let cpu = nix::sys::utsname::uname().ok()?.machine().display().to_string();
    Some(format!(
        "[ -e {loader} ] || {{ cpu=$(uname -m 2>/dev/null); case $cpu in \
         {cpu}|'') echo {NO_LOADER}: {loader} is missing;; \
         *) echo \"{OTHER_CPU} {cpu}, but the CPU is $cpu\";; esac >&2; exit 1; }}; "
    ))
}

fn loader_of(binary: &str) -> Option<String> {
    let file = File::open(binary).ok()?;
    let headers = ElfStream::<NativeEndian, _>::open_stream(&file).ok()?;
    let segment = headers.segments().iter().find(|it| it.p_type == PT_INTERP)?;
    // The path ends with a NUL byte.
    let mut path = vec![0; segment.p_filesz.checked_sub(1)? as usize];
    file.read_exact_at(&mut path, segment.p_offset).ok()?;
    String::from_utf8(path).ok()
}
