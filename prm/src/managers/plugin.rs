//! A site's own scheduler, through the C ABI of `prun_prm.h`.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mca::pdl;

use crate::plm::starter::PerHost;
use crate::{Allocation, Error, Scheduler};

const ABI: u32 = 1;

#[repr(C)]
struct Table {
    abi: u32,
    allocation: unsafe extern "C" fn(*mut Sink),
    command: unsafe extern "C" fn(*mut Sink, *const c_char),
}

/// `struct prun_sink`, followed by the answers that the plug-in has given.
#[repr(C)]
struct Sink {
    host: unsafe extern "C" fn(*mut Self, *const c_char, u32),
    word: unsafe extern "C" fn(*mut Self, *const c_char),
    fail: unsafe extern "C" fn(*mut Self, *const c_char),
    hosts: Vec<(String, u32)>,
    words: Vec<OsString>,
    failure: Option<String>,
}

impl Sink {
    fn new() -> Self {
        unsafe extern "C" fn host(sink: *mut Sink, name: *const c_char, slots: u32) {
            // SAFETY: by the ABI, this is the sink that we passed, and a C string.
            unsafe { (*sink).hosts.push((CStr::from_ptr(name).to_string_lossy().into(), slots)) }
        }
        unsafe extern "C" fn word(sink: *mut Sink, word: *const c_char) {
            // SAFETY: as above.
            unsafe { (*sink).words.push(OsStr::from_bytes(CStr::from_ptr(word).to_bytes()).into()) }
        }
        unsafe extern "C" fn fail(sink: *mut Sink, message: *const c_char) {
            // SAFETY: as above.
            unsafe { (*sink).failure = Some(CStr::from_ptr(message).to_string_lossy().into()) }
        }
        Self { host, word, fail, hosts: Vec::new(), words: Vec::new(), failure: None }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Plugin(&'static Table);

impl Plugin {
    pub fn open(path: &Path) -> Result<Self, pdl::Error> {
        // SAFETY: `Table` is `struct prun_prm` of this version. A file on the search path is
        // trusted, as is whoever put it there.
        unsafe { pdl::open(path, "prm", ABI) }.map(Self)
    }

    pub fn detect(self, name: &str) -> Result<Option<Scheduler>, Error> {
        let (mut sink, source) = (Sink::new(), format!("the plug-in {name}"));
        // SAFETY: the sink outlives the call.
        unsafe { (self.0.allocation)(&raw mut sink) };
        match sink.failure {
            Some(message) => Err(Error::malformed(source, message)),
            None if sink.hosts.is_empty() => Ok(None),
            None => {
                let allocation = Allocation::from_scheduler(
                    source,
                    sink.hosts.iter().map(|(host, slots)| (host.as_str(), *slots)),
                )?;
                Ok(Some(
                    Scheduler::new(allocation, None).with_starter(
                        name,
                        PerHost(move |host: &str| self.command(host), |_| None),
                    ),
                ))
            }
        }
    }

    fn command(self, host: &str) -> Vec<OsString> {
        let (mut sink, host) = (Sink::new(), CString::new(host).unwrap_or_default());
        // SAFETY: the sink and the name outlive the call.
        unsafe { (self.0.command)(&raw mut sink, host.as_ptr()) };
        sink.words
    }
}
