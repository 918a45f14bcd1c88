//! Logging in with public keys: the agent's first, then those in files, as OpenSSH does.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::client::Handle;
use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::{Algorithm, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey};

use super::Error;
use super::known_hosts::HostKeys;
use super::target::Target;

/// The key files read so far. `None` marks a key that cannot be used, such as one with a
/// passphrase.
#[derive(Default)]
pub(super) struct Keys(RefCell<HashMap<PathBuf, Option<Arc<PrivateKey>>>>);

impl Keys {
    /// Whether there is a key to log in with, and no certificate that OpenSSH would offer too.
    pub async fn has_only_plain_keys(&self, target: &Target) -> bool {
        let in_agent = async {
            let mut agent = AgentClient::connect_uds(target.agent.as_ref()?).await.ok()?;
            agent.request_identities().await.ok()
        };
        let (in_agent, files) = (in_agent.await.unwrap_or_default(), &target.identity_files);
        let has_certificate = files.iter().any(|file| with_suffix(file, "-cert.pub").exists())
            || in_agent.iter().any(|it| matches!(it, AgentIdentity::Certificate { .. }));
        let has_key = !in_agent.is_empty() || files.iter().any(|it| self.private(it).is_some());
        has_key && !has_certificate
    }

    pub async fn log_in(
        &self,
        session: &mut Handle<HostKeys>,
        target: &Target,
    ) -> Result<(), Error> {
        if let Some(socket) = &target.agent
            && self.try_agent(session, target, socket).await == Some(true)
        {
            return Ok(());
        }
        for key in target
            .identity_files
            .iter()
            .filter_map(|file| self.private(file))
            .filter(|key| target.accepts(key.public_key()))
        {
            let key =
                PrivateKeyWithHashAlg::new(key.clone(), rsa_hash(session, key.algorithm()).await);
            if session.authenticate_publickey(&target.user, key).await?.success() {
                return Ok(());
            }
        }
        Err(Error::Denied(target.user.clone()))
    }

    /// Returns whether one of the agent's keys was accepted, or `None` if the agent fails. The key
    /// files can still be tried after that.
    async fn try_agent(
        &self,
        session: &mut Handle<HostKeys>,
        target: &Target,
        socket: &Path,
    ) -> Option<bool> {
        let mut agent = AgentClient::connect_uds(socket).await.ok()?;
        for identity in agent.request_identities().await.ok()? {
            let AgentIdentity::PublicKey { key, .. } = identity else { continue };
            let is_named = |file: &PathBuf| {
                self.public(file).is_some_and(|it| it.key_data() == key.key_data())
            };
            if !target.accepts(&key)
                || (target.identities_only && !target.identity_files.iter().any(is_named))
            {
                continue;
            }
            let hash = rsa_hash(session, key.algorithm()).await;
            if session
                .authenticate_publickey_with(&target.user, key, hash, &mut agent)
                .await
                .ok()?
                .success()
            {
                return Some(true);
            }
        }
        Some(false)
    }

    fn private(&self, file: &Path) -> Option<Arc<PrivateKey>> {
        let load = || {
            // OpenSSH refuses a key that others can read.
            fs::metadata(file).ok().filter(|found| found.mode() & 0o077 == 0)?;
            russh::keys::load_secret_key(file, None).ok().map(Arc::new)
        };
        self.0.borrow_mut().entry(file.to_owned()).or_insert_with(load).clone()
    }

    fn public(&self, file: &Path) -> Option<PublicKey> {
        russh::keys::load_public_key(with_suffix(file, ".pub"))
            .ok()
            .or_else(|| Some(self.private(file)?.public_key().clone()))
    }
}

fn with_suffix(file: &Path, suffix: &str) -> PathBuf {
    let mut name = file.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Asking the server for its hash algorithms can take a second, so it is done only for RSA keys.
async fn rsa_hash(session: &Handle<HostKeys>, algorithm: Algorithm) -> Option<HashAlg> {
    match algorithm.is_rsa() {
        true => {
            session.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
        }
        false => None,
    }
}
