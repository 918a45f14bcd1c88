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
    pub fn host_keys(&self, target: &Target) -> HostKeys {
        let mut files = self.0.borrow_mut();
        let mut entries = Vec::new();
        for file in &target.known_hosts_files {
            let all = files.entry(file.clone()).or_insert_with(|| read(file));
            let matching = all.iter().filter(|(_, entry)| is_for_host(entry, &target.known_as));
            entries.extend(matching.map(|(line, entry)| (file.clone(), *line, entry.clone())));
        }
        HostKeys { entries, checking: target.checking }
    }
}

/// Like OpenSSH, skips the lines that it cannot parse.
fn read(file: &Path) -> Vec<(usize, Entry)> {
    let text = mca::text::read(file).unwrap_or_default();
    let lines = (1..).zip(text.lines()).filter(|(_, line)| !line.trim_start().starts_with('#'));
    lines.filter_map(|(number, line)| Some((number, line.parse().ok()?))).collect()
}

fn is_for_host(entry: &Entry, host: &str) -> bool {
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

/// The known_hosts entries for one host, and how strictly its key is checked.
#[derive(Debug)]
pub(super) struct HostKeys {
    entries: Vec<(PathBuf, usize, Entry)>,
    checking: Checking,
}

impl HostKeys {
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
        self.checking.accepts_unknown && self.entries.is_empty()
    }

    pub fn check(&self, presented: &PublicKey) -> Result<(), Error> {
        let is_presented =
            |(.., key): &(&PathBuf, usize, &PublicKey)| key.key_data() == presented.key_data();
        if let Some((file, line, _)) = self.marked(Some(Marker::Revoked)).find(is_presented) {
            return Err(Error::RevokedKey { file: file.clone(), line });
        }
        if !self.checking.is_strong(presented) {
            return Err(Error::Unsupported("a RequiredRSASize above the host key's".into()));
        }
        if self.marked(None).any(|entry| is_presented(&entry)) || self.accepts_any_key() {
            return Ok(());
        }
        // The system's ssh may yet accept a certificate, or a key of a type that we lack.
        let is_final = self.checking.refuses_changed
            && self.marked(Some(Marker::CertAuthority)).next().is_none();
        match self.marked(None).find(|(.., key)| key.algorithm() == presented.algorithm()) {
            Some((file, line, _)) if is_final => {
                Err(Error::ChangedKey { file: file.clone(), line })
            }
            _ => Err(Error::UnknownKey),
        }
    }
}
