//! How to reach one host, from its parsed ssh_config options.

use std::borrow::Cow;
use std::env;
use std::path::{Path, PathBuf};

use nix::unistd::{User, geteuid};
use russh::Preferred;
use russh::keys::{Algorithm, PublicKey};
use wildmatch::WildMatch;

use super::Error;
use super::config::{Config, Options, hostname, matches};
use crate::hosts::Host;

/// Keywords that affect neither which host we reach nor which keys we trust.
#[rustfmt::skip]
const HARMLESS: &[&str] = &[
    "addkeystoagent", "batchmode", "casignaturealgorithms",
    "challengeresponseauthentication", "compression", "connectionattempts", "connecttimeout",
    "controlmaster", "controlpersist", "dynamicforward", "enablesshkeysign", "escapechar",
    "fingerprinthash", "forwardx11", "forwardx11trusted",
    "gssapikexalgorithms", "hashknownhosts", "hostbasedacceptedalgorithms",
    "hostname", "ignoreunknown", "ipqos", "kbdinteractiveauthentication",
    "localforward", "loglevel", "passwordauthentication", "protocol",
    "rekeylimit", "remoteforward", "requesttty", "sendenv", "serveralivecountmax", "serveraliveinterval",
    "tcpkeepalive", "updatehostkeys", "usekeychain", "visualhostkey", "xauthlocation",
];

/// The local user. As in OpenSSH, the password database has priority over the environment.
#[derive(Debug)]
pub(super) struct Account {
    pub name: String,
    pub home: PathBuf,
}

impl Account {
    pub fn current() -> Self {
        match User::from_uid(geteuid()) {
            Ok(Some(user)) => Self { name: user.name, home: user.dir },
            _ => Self {
                name: env::var("USER").unwrap_or_default(),
                home: env::home_dir().unwrap_or_default(),
            },
        }
    }
}

#[derive(Debug)]
pub(super) struct Target {
    pub hostname: String,
    pub port: u16,
    /// `Some(false)` allows only IPv4.
    pub only_ipv6: Option<bool>,
    pub user: String,
    pub algorithms: Preferred,
    /// The name under which known_hosts lists the host.
    pub known_as: String,
    pub known_hosts_files: Vec<PathBuf>,
    pub checking: Checking,
    pub identity_files: Vec<PathBuf>,
    pub identities_only: bool,
    /// The signature algorithms with which we may log in.
    signatures: Cow<'static, [Algorithm]>,
    pub agent: Option<PathBuf>,
    /// OpenSSH would try a way to log in that this client lacks.
    pub has_other_credentials: bool,
}

/// What StrictHostKeyChecking and UserKnownHostsFile say about a key that is not the known one.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checking {
    /// A new key is accepted, and there is no file to record it in.
    pub accepts_unknown: bool,
    pub refuses_changed: bool,
    least_rsa_bits: u32,
}

impl Checking {
    pub fn is_strong(self, key: &PublicKey) -> bool {
        key.key_data().rsa().is_none_or(|rsa| rsa.key_size() >= self.least_rsa_bits)
    }
}

impl Target {
    pub fn new(host: &Host, config: &Config, account: &Account) -> Result<Self, Error> {
        let given = [("user", host.user.clone()), ("port", host.port.map(|port| port.to_string()))];
        let given =
            given.into_iter().filter_map(|(keyword, value)| Some((keyword.into(), vec![value?])));
        let options = config.options(&host.name, &account.name, given.collect())?;
        let hostname = hostname(&options, &host.name);
        let mut options = RemainingOptions(options);

        let port = options.word("port", "22");
        let port = port.parse().map_err(|_| Error::Unsupported(format!("Port {port}")))?;
        let user = options.word("user", &account.name);
        let home = account.home.to_string_lossy();
        let tokens = [
            ('d', &*home),
            ('h', &hostname),
            ('n', &host.name),
            ('r', &user),
            ('u', &account.name),
            ('%', "%"),
        ];
        let mut paths = |keyword, defaults: &str| -> Result<Vec<PathBuf>, Error> {
            let words = options
                .0
                .remove(keyword)
                .unwrap_or_else(|| defaults.split_whitespace().map(str::to_owned).collect());
            words.iter().filter(|word| *word != "none").map(|word| expand(word, &tokens)).collect()
        };
        let mut known_hosts_files =
            paths("userknownhostsfile", "~/.ssh/known_hosts ~/.ssh/known_hosts2")?;
        let records_keys = known_hosts_files.first().is_none_or(|file| file != "/dev/null");
        known_hosts_files.extend(paths(
            "globalknownhostsfile",
            "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2",
        )?);
        let identity_files =
            paths("identityfile", "~/.ssh/id_rsa ~/.ssh/id_ecdsa ~/.ssh/id_ed25519")?;
        let agent = match paths("identityagent", "SSH_AUTH_SOCK")?.pop() {
            Some(path) if path == *"SSH_AUTH_SOCK" => env::var_os(path).map(PathBuf::from),
            path => path,
        };

        let strictness = options.word("stricthostkeychecking", "ask").to_ascii_lowercase();
        let refuses_changed = !["no", "off", "false"].contains(&strictness.as_str());
        let target = Self {
            known_as: match options.word("hostkeyalias", "") {
                alias if !alias.is_empty() => alias,
                _ if port == 22 => hostname.clone(),
                _ => format!("[{hostname}]:{port}"),
            }
            .to_ascii_lowercase(),
            only_ipv6: match options.word("addressfamily", "any").as_str() {
                "any" => None,
                family => Some(family == "inet6"),
            },
            algorithms: options.algorithms(),
            signatures: allowed(
                &Preferred::DEFAULT.key,
                &options.word("pubkeyacceptedalgorithms", "+"),
            ),
            checking: Checking {
                accepts_unknown: !records_keys && (!refuses_changed || strictness == "accept-new"),
                refuses_changed,
                least_rsa_bits: options.word("requiredrsasize", "1024").parse().unwrap_or(u32::MAX),
            },
            identities_only: options.word("identitiesonly", "no").eq_ignore_ascii_case("yes"),
            has_other_credentials: options.has_other_credentials(),
            hostname,
            port,
            user,
            known_hosts_files,
            identity_files,
            agent,
        };
        options.finish().map(|()| target)
    }

    pub fn accepts(&self, key: &PublicKey) -> bool {
        self.checking.is_strong(key)
            && self.signatures.iter().any(|algorithm| signs_with(key, algorithm))
    }
}

/// An RSA key signs with several algorithms.
pub(super) fn signs_with(key: &PublicKey, algorithm: &Algorithm) -> bool {
    key.algorithm() == *algorithm || (key.algorithm().is_rsa() && algorithm.clone().is_rsa())
}

/// The options that nothing has looked at yet.
struct RemainingOptions(Options);

impl RemainingOptions {
    fn word(&mut self, keyword: &str, default: &str) -> String {
        self.0.remove(keyword).map_or_else(|| default.to_owned(), |mut words| words.swap_remove(0))
    }

    fn has_other_credentials(&mut self) -> bool {
        let [host_based, kerberos] = ["hostbasedauthentication", "gssapiauthentication"]
            .map(|keyword| self.word(keyword, "no").to_ascii_lowercase())
            .map(|value| value == "yes" || value == "true");
        let has_certificate = self.word("certificatefile", "none") != "none";
        let order = self.word("preferredauthentications", "publickey");
        // Debian and Red Hat turn GSSAPI on for everybody, so that option alone means little.
        let has_kerberos_ticket = || {
            env::var_os("KRB5CCNAME").is_some()
                || Path::new(&format!("/tmp/krb5cc_{}", geteuid())).exists()
        };
        host_based
            || has_certificate
            || !order.starts_with("publickey")
            || (kerberos && has_kerberos_ticket())
    }

    fn algorithms(&mut self) -> Preferred {
        let all = Preferred::DEFAULT;
        // The protocol lists the names of extensions among the key exchange algorithms.
        let (extensions, exchanges): (Vec<_>, Vec<_>) = all.kex.iter().partition(|name| {
            name.as_ref().starts_with("ext-info") || name.as_ref().starts_with("kex-strict")
        });
        // OpenSSH no longer offers RSA with SHA-1.
        let keys: Vec<_> =
            all.key.iter().filter(|key| key.as_str() != "ssh-rsa").cloned().collect();
        Preferred {
            kex: [&*allowed(&exchanges, &self.word("kexalgorithms", "+")), &extensions]
                .concat()
                .into(),
            key: allowed(&keys, &self.word("hostkeyalgorithms", "+")),
            cipher: allowed(&all.cipher, &self.word("ciphers", "+")),
            mac: allowed(&all.mac, &self.word("macs", "+")),
            ..all
        }
    }

    /// Fails if a remaining option turns on a feature that this client lacks, or turns off logins
    /// with keys. The system's ssh is then used.
    fn finish(self) -> Result<(), Error> {
        let is_unsupported = |(keyword, words): &(String, Vec<String>)| {
            let is_flag =
                !["command", "jump", "path", "keys"].iter().any(|ending| keyword.ends_with(ending));
            let value = words[0].to_ascii_lowercase();
            let is_off = value == "none" || (is_flag && (value == "no" || value == "false"));
            !HARMLESS.contains(&keyword.as_str()) && is_off == (keyword == "pubkeyauthentication")
        };
        self.0
            .into_iter()
            .find(is_unsupported)
            .map_or(Ok(()), |(keyword, _)| Err(Error::Unsupported(keyword)))
    }
}

/// The algorithms in `ours` that an ssh_config list allows. A list that starts with `+` or `^` only
/// adds to the defaults.
fn allowed<T: AsRef<str> + Clone>(ours: &[T], list: &str) -> Cow<'static, [T]> {
    let named =
        |pattern| ours.iter().filter(move |name| WildMatch::new(pattern).matches(name.as_ref()));
    match list.strip_prefix('-') {
        Some(removed) => ours
            .iter()
            .filter(|name| !matches(removed.split(','), name.as_ref()))
            .cloned()
            .collect(),
        None if list.starts_with(['+', '^']) => ours.to_vec().into(),
        None => list.split(',').flat_map(named).cloned().collect(),
    }
}

/// Replaces a leading `~` and the `%` tokens in a path.
fn expand(path: &str, tokens: &[(char, &str)]) -> Result<PathBuf, Error> {
    let unsupported = || Error::Unsupported(format!("the path {path}"));
    let path = path.strip_prefix("~/").map_or_else(|| path.to_owned(), |rest| format!("%d/{rest}"));
    let (mut expanded, mut letters) = (String::new(), path.chars());
    while let Some(letter) = letters.next() {
        match letter {
            '%' => {
                let token = letters.next();
                expanded +=
                    tokens.iter().find(|(name, _)| Some(*name) == token).ok_or_else(unsupported)?.1;
            }
            '$' | '~' => return Err(unsupported()),
            _ => expanded.push(letter),
        }
    }
    Ok(expanded.into())
}
