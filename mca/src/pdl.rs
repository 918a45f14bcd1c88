//! Dynamic loading: components that a site adds as shared libraries.
//!
//! A plug-in's name is in its file's name, `prun_FRAMEWORK_NAME.so`, so it can be excluded without
//! being opened. It exports a table `prun_FRAMEWORK`, which starts with the version of its ABI.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{env, fs};

use crate::pinstalldirs::Directories;
use crate::{Component, Framework, Param, Settings};

pub static FRAMEWORK: Framework<()> = Framework::new(
    "pdl",
    "Loading plug-ins",
    &[
        #[cfg(feature = "dlopen")]
        &Component::new("dlopen", "Shared libraries", ()).with(&[&PATH.declaration]),
    ],
)
.shared_with_libpmix(&["pdlopen", "plibltdl"]);

static PATH: Param<OsString> = Param::new(
    "pdl_dlopen_path",
    "",
    "Directories with plug-ins, joined by colons. They come before lib/prun in prun's own prefix",
);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Load(#[from] libloading::Error),
    #[error(
        "it was built for version {found} of the plug-in ABI, and this prun has version {wanted}"
    )]
    Version { found: u32, wanted: u32 },
}

/// The plug-ins of a framework, by name. None is opened.
pub fn find(
    framework: &str,
    settings: &Settings,
    installed: &Directories,
) -> Result<BTreeMap<String, PathBuf>, crate::Error> {
    if FRAMEWORK.select(settings)?.is_empty() {
        return Ok(BTreeMap::new());
    }
    let listed = settings.get(&PATH)?.value;
    let directories = env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty());
    let directories = directories.chain([installed.libdir.join("prun")]);
    let prefix = format!("prun_{framework}_");
    let mut found = BTreeMap::new();
    for entry in
        directories.flat_map(|directory| fs::read_dir(directory).into_iter().flatten().flatten())
    {
        let file = entry.file_name();
        if let Some(name) =
            file.to_str().and_then(|file| file.strip_prefix(&prefix)?.strip_suffix(".so"))
        {
            found.entry(name.to_owned()).or_insert_with(|| entry.path());
        }
    }
    Ok(found)
}

/// Loads a plug-in and returns its table. The plug-in is never unloaded.
///
/// # Safety
///
/// `Table` must be the C structure that version `abi` of the framework's ABI defines. The library
/// runs in this process, and is trusted to keep to that ABI.
pub unsafe fn open<Table>(path: &Path, framework: &str, abi: u32) -> Result<&'static Table, Error> {
    // SAFETY: the caller trusts the library. In every ABI version the table starts with the version
    // number, and the library is never unloaded once the table is returned.
    unsafe {
        let library = libloading::Library::new(path)?;
        let table = *library.get::<*const Table>(format!("prun_{framework}").as_bytes())?;
        match *table.cast::<u32>() {
            found if found == abi => {
                std::mem::forget(library);
                Ok(&*table)
            }
            found => Err(Error::Version { found, wanted: abi }),
        }
    }
}
