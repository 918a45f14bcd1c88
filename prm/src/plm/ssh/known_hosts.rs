//! Host keys, checked as OpenSSH checks them: with wildcards, hashed names and revocations.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use ring::hmac;
use russh::keys::ssh_key::known_hosts::{Entry, HostPatterns, Marker};
use russh::keys::{Algorithm, PublicKey};

use super::Error;
use super::config::matches;
use super::target::{Checking, Target, signs_with};

/// The files read so far, each entry with its line.
#[derive(Debug, Default)]
pub(super) struct KnownHosts(RefCell<HashMap<PathBuf, Vec<(usize, Entry)>>>);

impl KnownHosts {
    pub fn trust(&self, target: &Target) -> Trust {
        let mut files = self.0.borrow_mut();
        let mut entries = Vec::new();
        for file in &target.known_hosts_files {
            let all = files.entry(file.clone()).or_insert_with(|| read(file));
            let ours = all.iter().filter(|(_, entry)| names(entry, &target.known_as));
            entries.extend(ours.map(|(line, entry)| (file.clone(), *line, entry.clone())));
        }
        Trust { entries, checking: target.checking }
    }
}

/// Like OpenSSH, passes over lines that it cannot read.
fn read(file: &Path) -> Vec<(usize, Entry)> {
    let text = mca::text::read(file).unwrap_or_default();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
    lines.filter_map(|(number, line)| Some((number, line.parse().ok()?))).collect()
}

fn names(entry: &Entry, host: &str) -> bool {
    match entry.host_patterns() {
        HostPatterns::Patterns(patterns) => {
            matches(patterns.join(",").to_ascii_lowercase().split(','), host)
        }
        HostPatterns::HashedName { salt, hash } => {
            let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt);
            hmac::verify(&key, host.as_bytes(), hash).is_ok()
        }
    }
}

/// What is known of one host's keys.
#[derive(Debug)]
pub(super) struct Trust {
    entries: Vec<(PathBuf, usize, Entry)>,
    checking: Checking,
}

impl Trust {
    fn marked(
        &self,
        marker: Option<Marker>,
    ) -> impl Iterator<Item = (&PathBuf, usize, &PublicKey)> {
        let entries =
            self.entries.iter().filter(move |(.., entry)| entry.marker() == marker.as_ref());
        entries.map(|(file, line, entry)| (file, *line, entry.public_key()))
    }

    /// Whether a key is listed that signs with `algorithm`.
    pub fn knows(&self, algorithm: &Algorithm) -> bool {
        self.marked(None).any(|(.., key)| signs_with(key, algorithm))
    }

    /// Whether [`Self::check`] can succeed at all.
    pub fn can_accept_a_key(&self) -> bool {
        self.marked(None).next().is_some() || self.accepts_any_key()
    }

    fn accepts_any_key(&self) -> bool {
        self.checking.forgets_new && self.entries.is_empty()
    }

    pub fn check(&self, shown: &PublicKey) -> Result<(), Error> {
        let is_shown =
            |(.., key): &(&PathBuf, usize, &PublicKey)| key.key_data() == shown.key_data();
        if let Some((file, line, _)) = self.marked(Some(Marker::Revoked)).find(is_shown) {
            return Err(Error::RevokedKey { file: file.clone(), line });
        }
        if !self.checking.is_strong(shown) {
            return Err(Error::Unsupported("a RequiredRSASize above the host key's".into()));
        }
        if self.marked(None).any(|entry| is_shown(&entry)) || self.accepts_any_key() {
            return Ok(());
        }
        // The system's ssh may yet accept a certificate, or a key of a type that we lack.
        let is_final = self.checking.refuses_changed
            && self.marked(Some(Marker::CertAuthority)).next().is_none();
        match self.marked(None).find(|(.., key)| key.algorithm() == shown.algorithm()) {
            Some((file, line, _)) if is_final => {
                Err(Error::ChangedKey { file: file.clone(), line })
            }
            _ => Err(Error::UnknownKey),
        }
    }
}
