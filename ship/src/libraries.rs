//! The shared libraries that a program loads at its start, as its own dynamic loader finds them.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use elf::ElfStream;
use elf::abi::PT_INTERP;
use elf::endian::NativeEndian;
use memchr::memmem;

const MAX_PATH: u64 = 4096;

/// Each path has a real folder, and the name that the program asks for. `search` is the ranks'
/// `LD_LIBRARY_PATH`. A script and a static program have no libraries. A library that is not found
/// is left out, since the nodes may have it, as with a GPU's driver.
pub fn libraries(program: &Path, search: Option<&OsStr>) -> io::Result<Vec<PathBuf>> {
    let Some(loader) = loader_of(program) else { return Ok(Vec::new()) };
    let mut command = Command::new(&loader);
    command.env_clear().envs(search.map(|it| ("LD_LIBRARY_PATH", it))).stdin(Stdio::null());
    // With `--list`, glibc's loader stops at the first library that it does not find.
    match loader.to_string_lossy().contains("ld-musl") {
        true => command.arg("--list"),
        false => command.env("LD_TRACE_LOADED_OBJECTS", "1"),
    };
    let output = command.arg(program).output().map_err(|error| {
        io::Error::other(format!("cannot run its loader {}: {error}", loader.display()))
    })?;
    Ok(output.stdout.split(|&byte| byte == b'\n').filter_map(library_in).collect())
}

/// The line has the form `NAME => PATH (ADDRESS)`.
fn library_in(line: &[u8]) -> Option<PathBuf> {
    let path = line.get(memmem::find(line, b" => ")? + 4..memmem::rfind(line, b" (0x")?)?;
    let path = Path::new(".").join(OsStr::from_bytes(path));
    Some(fs::canonicalize(path.parent()?).ok()?.join(path.file_name()?))
}

fn loader_of(program: &Path) -> Option<PathBuf> {
    let file = File::open(program).ok()?;
    let elf = ElfStream::<NativeEndian, _>::open_stream(&file).ok()?;
    let segment = elf.segments().iter().find(|it| it.p_type == PT_INTERP)?;
    let mut path = vec![0; segment.p_filesz.min(MAX_PATH) as usize];
    file.read_exact_at(&mut path, segment.p_offset).ok()?;
    Some(OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).into())
}
