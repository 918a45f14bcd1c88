//! ssh_config files, and which of their lines apply to a host.
//!
//! `ssh -G` would give the exact answer, but takes longer for each host than the login itself.

use std::collections::BTreeMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::geteuid;
use wildmatch::WildMatch;

use super::Error;

const SYSTEM_FILE: &str = "/etc/ssh/ssh_config";
/// OpenSSH's own limit on nested includes.
const MAX_DEPTH: usize = 16;

#[derive(Debug)]
enum Line {
    /// The keyword is in lower case.
    Words(String, Vec<String>),
    File(Vec<Line>),
    Unreadable(PathBuf),
}

#[derive(Debug)]
pub(super) struct Config(Vec<Line>);

/// The arguments in force for each keyword.
pub(super) type Options = BTreeMap<String, Vec<String>>;

impl Config {
    pub fn read(home: &Path) -> Self {
        Self::from_files(&[&home.join(".ssh/config"), Path::new(SYSTEM_FILE)], home)
    }

    pub fn from_files(files: &[&Path], home: &Path) -> Self {
        let present = files.iter().filter(|file| file.exists());
        Self(present.map(|file| read_file(file, file.parent().unwrap_or(home), home, 0)).collect())
    }

    /// Adds the options for the host `name` to `given`. The first value for a keyword wins, so
    /// `given` overrides the files.
    pub fn options(&self, name: &str, local_user: &str, given: Options) -> Result<Options, Error> {
        let mut pass =
            Pass { name, local_user, options: given, is_final: false, wants_final: false };
        pass.apply(&self.0)?;
        if pass.wants_final {
            pass.is_final = true;
            pass.apply(&self.0)?;
        }
        Ok(pass.options)
    }
}

fn read_file(path: &Path, base: &Path, home: &Path, depth: usize) -> Line {
    let parse = |line: &str| {
        let (keyword, rest) = line.split_once(|it: char| it == '=' || it.is_whitespace())?;
        let arguments = shlex::split(rest.trim_start().trim_start_matches('='))?;
        if !keyword.eq_ignore_ascii_case("include") {
            return (!arguments.is_empty())
                .then(|| Line::Words(keyword.to_ascii_lowercase(), arguments));
        }
        let mut files = Vec::new();
        for pattern in arguments {
            let pattern = pattern
                .strip_prefix("~/")
                .map_or_else(|| base.join(&pattern), |rest| home.join(rest));
            // Newer releases expand tokens and variables here.
            let pattern = pattern.to_str().filter(|text| !text.contains(['%', '$']))?;
            for file in glob::glob(pattern).ok()?.flatten() {
                // Stop at the first file that is unreadable or nested too deeply. With files that
                // include each other, continuing would take far too long.
                let read = Some(read_file(&file, base, home, depth + 1));
                files.push(read.filter(|it| !matches!(it, Line::Unreadable(_)))?);
            }
        }
        Some(Line::File(files))
    };
    // OpenSSH refuses a file that another user could have written.
    let is_safe = |found: Metadata| {
        [0, geteuid().as_raw()].contains(&found.uid()) && found.mode() & 0o022 == 0
    };
    let lines = mca::text::read(path)
        .ok()
        .filter(|_| depth <= MAX_DEPTH && path.metadata().is_ok_and(is_safe))
        .and_then(|text| {
            text.lines()
                .map(str::trim)
                .filter(|line| !line.is_empty() && !line.starts_with('#'))
                .map(parse)
                .collect()
        });
    lines.map_or_else(|| Line::Unreadable(path.to_owned()), Line::File)
}

/// One pass over the files for one host. `Match final` asks for a second pass.
struct Pass<'a> {
    name: &'a str,
    local_user: &'a str,
    options: Options,
    is_final: bool,
    wants_final: bool,
}

impl Pass<'_> {
    fn apply(&mut self, lines: &[Line]) -> Result<(), Error> {
        let mut applies = true;
        for line in lines {
            match line {
                Line::Words(keyword, patterns) if keyword == "host" => {
                    let name = if self.is_final {
                        hostname(&self.options, self.name)
                    } else {
                        self.name.to_owned()
                    };
                    applies = matches(patterns.iter().map(String::as_str), &name);
                }
                Line::Words(keyword, criteria) if keyword == "match" => {
                    applies = self.matches_criteria(criteria)?
                }
                _ if !applies => {}
                Line::Words(keyword, arguments) => {
                    let values = self.options.entry(keyword.clone()).or_default();
                    if values.is_empty()
                        || (keyword == "identityfile" && !values.contains(&arguments[0]))
                    {
                        values.extend_from_slice(arguments);
                    }
                }
                Line::File(lines) => self.apply(lines)?,
                Line::Unreadable(path) => return Err(Error::Unreadable(path.clone())),
            }
        }
        Ok(())
    }

    fn matches_criteria(&mut self, criteria: &[String]) -> Result<bool, Error> {
        let mut words = criteria.iter();
        while let Some(word) = words.next() {
            let criterion = word.trim_start_matches('!').to_ascii_lowercase();
            // Host names are compared without regard to case, and users are not.
            let fold = |text: &str| {
                if criterion.ends_with("host") {
                    text.to_ascii_lowercase()
                } else {
                    text.to_owned()
                }
            };
            let mut listed = |value: &str| {
                words.next().is_some_and(|list| matches(fold(list).split(','), &fold(value)))
            };
            let met = match criterion.as_str() {
                "all" => true,
                "canonical" => self.is_final,
                "final" => {
                    self.wants_final = true;
                    self.is_final
                }
                "host" => listed(&hostname(&self.options, self.name)),
                "originalhost" => listed(self.name),
                "user" => listed(self.options.get("user").map_or(self.local_user, |user| &user[0])),
                "localuser" => listed(self.local_user),
                _ => return Err(Error::Unsupported(format!("Match {word}"))),
            };
            if met == word.starts_with('!') {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The name to connect to.
pub(super) fn hostname(options: &Options, name: &str) -> String {
    options
        .get("hostname")
        .map_or_else(|| name.to_owned(), |words| words[0].replace("%h", name).replace("%%", "%"))
}

/// Whether a pattern matches `text`, and none that starts with `!` does.
pub(super) fn matches<'a>(patterns: impl Iterator<Item = &'a str>, text: &str) -> bool {
    let mut matched = false;
    for pattern in patterns {
        match pattern.strip_prefix('!') {
            Some(negated) if WildMatch::new(negated).matches(text) => return false,
            Some(_) => {}
            None => matched |= WildMatch::new(pattern).matches(text),
        }
    }
    matched
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn files_that_include_each_other_are_given_up_at_once() {
        let home = tempfile::tempdir().unwrap();
        let files = ["a", "b", "c", "d"].map(|name| home.path().join(name));
        files.iter().for_each(|file| fs::write(file, "Include *\n").unwrap());
        let config = Config::from_files(&[&files[0]], home.path());
        assert!(matches!(config.options("n1", "me", Options::new()), Err(Error::Unreadable(_))));
    }

    #[test]
    fn the_answers_are_those_of_openssh() {
        let home = tempfile::tempdir().unwrap();
        let (file, included) = (home.path().join("config"), home.path().join("a.conf"));
        fs::write(included, "Port=2200\nHost never\n Port 1\n").unwrap();
        let text = format!(
            "Host n* !n3 # nodes\n  HostName %h.cluster\n  Include {}/*.conf\n  User \"first\"\n\
             Match host *.cluster !originalhost n2\n  HostKeyAlias = inner\n\
             Match user first\n  IdentityFile /one\n\
             Match final host n3,other\n  Port 2300\n\
             Host *\n  USER last\n  IdentityFile /two\n  HostKeyAlias outer\n",
            home.path().display()
        );
        fs::write(&file, text).unwrap();
        let config = Config::from_files(&[&file], home.path());
        for name in ["n1", "n2", "n3", "other"] {
            let mut options = config.options(name, "me", Options::new()).unwrap();
            options.insert("hostname".into(), vec![hostname(&options, name)]);
            let output = Command::new("ssh").args(["-G", name, "-F"]).arg(&file).output().unwrap();
            let theirs = String::from_utf8(output.stdout).unwrap();
            for keyword in ["hostname", "port", "user", "identityfile", "hostkeyalias"] {
                let values =
                    theirs.lines().filter_map(|line| line.strip_prefix(keyword)?.strip_prefix(' '));
                assert_eq!(options[keyword], values.collect::<Vec<_>>(), "{keyword} of {name}");
            }
        }
    }
}
