//! A sender and an unpacker on one machine, with real files.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use pfexec::{Places, Session};
use tempfile::TempDir;

use crate::folder::Folder;
use crate::*;

struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        let scratch = Self(tempfile::tempdir().unwrap());
        fs::create_dir(scratch.at("source")).unwrap();
        scratch
    }

    fn at(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn shipment(&self) -> Shipment {
        Shipment {
            sources: vec![Source { from: self.at("source"), to: WORK.into() }],
            relocation: Relocation { name: "copy".into(), ..Relocation::default() }.into(),
            storage: Storage {
                places: vec![self.0.path().display().to_string()],
                cache_size: 1 << 30,
            },
            destination: None,
            secrets: Vec::new(),
        }
    }

    /// Lets `check` see the copy, and returns how many bytes were sent.
    fn ship(&self, check: impl FnOnce(&Path)) -> usize {
        let (shipment, session) = (self.shipment(), Session::create(&Places::default()).unwrap());
        let sender = Sender::new(&shipment).unwrap();
        let what = (sender.listing.clone(), shipment.relocation.clone());
        let mut unpacker = Unpacker::new(what, &shipment.storage, &session, 0).unwrap();
        let mut total = 0;
        for (block, is_missing) in unpacker.is_missing.clone().into_iter().enumerate() {
            let sent = is_missing.then(|| sender.read(block as u32).unwrap());
            total += sent.as_ref().map_or(0, |it| it.len());
            unpacker.unpack(block, sent.as_deref()).unwrap();
        }
        unpacker.finish().unwrap();
        check(&unpacker.copy.0.join(WORK));
        session.remove();
        assert!(!unpacker.copy.0.exists());
        total
    }
}

#[test]
fn sizes_at_the_edges_of_blocks_arrive_whole_and_then_come_from_the_cache() {
    let scratch = Scratch::new();
    let sizes = [0, 1, 65_535, 65_536, 65_537, 524_287, 524_288, 524_289, 1_048_576];
    let content = |size: usize| Vec::from_iter((0..size).map(|it| (it % 251) as u8));
    for size in sizes {
        fs::write(scratch.at(&format!("source/{size}")), content(size)).unwrap();
    }
    let check = |copy: &Path| {
        for size in sizes {
            assert!(fs::read(copy.join(size.to_string())).unwrap() == content(size), "{size}");
        }
    };
    assert!(scratch.ship(check) > sizes.iter().sum());
    assert_eq!(scratch.ship(check), 0);
}

#[test]
fn a_file_that_changes_after_the_scan_is_refused_unless_it_only_grew() {
    let scratch = Scratch::new();
    fs::write(scratch.at("source/log"), "one").unwrap();
    let sender = Sender::new(&scratch.shipment()).unwrap();
    let last = sender.listing.blocks.len() as u32 - 1;
    fs::write(scratch.at("source/log"), "one two").unwrap();
    assert_eq!(sender.read(last).unwrap(), "one");
    for other in ["two", "o"] {
        fs::write(scratch.at("source/log"), other).unwrap();
        assert!(matches!(sender.read(last), Err(Error::Changed(_))));
    }
}

#[test]
fn no_path_leads_out_of_a_folder() {
    let scratch = Scratch::new();
    fs::create_dir(scratch.at("outside")).unwrap();
    symlink("../outside", scratch.at("source/link")).unwrap();
    let mut folder = Folder::open(&scratch.at("source")).unwrap();
    let absolute = scratch.at("outside/file").display().to_string();
    for path in ["../outside/file", "a/../../outside/file", "link/file", &absolute] {
        assert!(folder.create_file(path.as_ref()).is_err(), "{path}");
    }
    assert_eq!(fs::read_dir(scratch.at("outside")).unwrap().count(), 0);
}
