//! Hostfiles, in Open MPI's grammar (`name slots=4`) and in Hydra's (`name:4`).

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use super::entry::{Entry, number, user_name};
use super::{Allocation, Error, Host, HostSet, MAX_HOSTS, Mistake, Origin, Slots, ranges};

#[derive(Debug)]
pub struct Hostfile {
    pub allocation: Allocation,
    /// The attributes in the file that other launchers act on and prun does not.
    pub ignored: BTreeSet<&'static str>,
}

/// Reads a hostfile. A name without a count gets `default_slots`.
pub fn read_hostfile(path: &Path, default_slots: Slots) -> Result<Hostfile, Error> {
    let text = mca::text::read(path).map_err(|error| Error::Unreadable(path.to_owned(), error))?;
    parse(&text, path, default_slots)
}

fn parse(text: &str, path: &Path, default_slots: Slots) -> Result<Hostfile, Error> {
    let at = |line, mistake| Error::Line { path: path.to_owned(), line, mistake };
    let mut parser = Parser {
        set: HostSet::default(),
        default_slots,
        remaining: MAX_HOSTS,
        excluded: HashSet::new(),
        ignored: BTreeSet::new(),
    };
    let text = mca::text::without_comments(text).map_err(|line| at(line, Mistake::OpenComment))?;
    for (number, line) in (1..).zip(text.lines()) {
        parser.line(line).map_err(|mistake| at(number, mistake))?;
    }
    let allocation = parser.set.into_allocation(Origin::Hostfile(path.to_owned()))?;
    let allocation = allocation.filter(|host| !parser.excluded.contains(&host.name))?;
    Ok(Hostfile { allocation, ignored: parser.ignored })
}

struct Parser {
    set: HostSet,
    default_slots: Slots,
    remaining: usize,
    /// The hosts of Open MPI's `^name` lines.
    excluded: HashSet<String>,
    ignored: BTreeSet<&'static str>,
}

impl Parser {
    fn line(&mut self, line: &str) -> Result<(), Mistake> {
        let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
        let mut words = ranges::split(&line);
        let Some(first) = words.next() else { return Ok(()) };
        if let Some(names) = first.strip_prefix('^') {
            self.excluded.extend(Entry::parse(names, &mut self.remaining)?.names);
            return Ok(());
        }
        // Open MPI reads a rankfile as a hostfile too: each `rank 0=name` is one slot.
        if let Some((rank, name)) = line.strip_prefix("rank").and_then(|it| it.split_once('='))
            && first == "rank"
            && rank.trim().parse::<u32>().is_ok()
        {
            let name = name.split_whitespace().next().unwrap_or_default();
            return self.line(&format!("{name} slots=1"));
        }
        let Entry { names, mut user, mut slots } = Entry::parse(first, &mut self.remaining)?;
        let (mut port, mut max_slots, mut binding) = (None, None, None::<String>);
        let mut in_binding = false;
        for word in words {
            let (key, value) = word.split_once('=').unwrap_or(("", word));
            match key.to_ascii_lowercase().replace('-', "_").as_str() {
                "slots" | "slot" | "cpu" | "count" => {
                    set("slots", &mut slots, Slots::Stated(number("slots", value)?))?
                }
                "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max" => {
                    set("max_slots", &mut max_slots, number("max_slots", value)?)?;
                }
                "user" | "username" | "user_name" => set("user", &mut user, user_name(value)?)?,
                "port" => set("port", &mut port, number("port", value)?)?,
                "binding" => set("binding", &mut binding, value.to_owned())?,
                "ifhn" => _ = self.ignored.insert("ifhn"),
                // Open MPI accepts these attributes, but takes the real values from the node.
                "boards" | "sockets" | "cores" | "sockets_per_board" | "cores_per_socket" => {}
                // The rest of `binding=user:0,1`.
                "" if in_binding => {
                    binding.get_or_insert_default().extend([",", value]);
                    continue;
                }
                "" => return Err(Mistake::Extra(word.to_owned())),
                _ => return Err(Mistake::Attribute(word.to_owned())),
            }
            in_binding = key == "binding";
        }
        let slots = match (slots, max_slots) {
            (Some(Slots::Stated(count)), Some(limit)) if count > limit => {
                return Err(Mistake::PastMaximum(count, limit));
            }
            _ => slots.or(max_slots.map(Slots::Stated)).unwrap_or(self.default_slots),
        };
        for name in names {
            let (user, binding) = (user.clone(), binding.clone());
            self.set.add_checking_login(Host { name, user, port, slots, max_slots, binding })?;
        }
        Ok(())
    }
}

fn set<T>(what: &'static str, place: &mut Option<T>, value: T) -> Result<(), Mistake> {
    place.replace(value).map_or(Ok(()), |_| Err(Mistake::Twice(what)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hosts::entry::tests::summary;

    fn hosts(text: &str) -> String {
        parse(text, Path::new("f"), Slots::PerCore)
            .map_or_else(|error| error.to_string(), |it| summary(&it.allocation.hosts))
    }

    #[test]
    fn open_mpis_grammar() {
        assert_eq!(
            hosts("a slots = 2 max-slots=4 # c\nme@b cpu=3\nc\nd max_slots=5"),
            "a=2/4 me@b=3 c=* d=5/5"
        );
        assert_eq!(hosts("a\nb\na\na // c\n/* x\ny */ b slots=2"), "a=3 b=3");
        assert_eq!(hosts("a slots=2 max_slots=3\na"), "a=3/4");
        assert_eq!(hosts("n[1-3] slots=2 sockets=2\n^n2"), "n1=2 n3=2");
        assert_eq!(hosts("rank 0=a slot=0\nrank 1 = b\nrank 2=a slot=1"), "a=2 b=1");
    }

    #[test]
    fn hydras_grammar() {
        let text = "a:2 binding=user:0,1 user=me\nb:1\na:2";
        assert_eq!(hosts(text), "me@a=4 b=1");
        let file = parse(text, Path::new("f"), Slots::PerCore).unwrap();
        assert_eq!(file.allocation.hosts[0].binding.as_deref(), Some("user:0,1"));
    }

    #[test]
    fn a_mistake_gives_file_and_line() {
        assert_eq!(hosts("a\n\nb slots=two"), r#"f:3: slots must be a whole number, not "two""#);
        assert_eq!(hosts("a b=4"), r#"f:1: "b=4" is none of slots=, max_slots=, user= and port="#);
        assert!(hosts("a,b").starts_with(r#"f:1: "b" follows the host's name"#));
        assert!(hosts("a port=1\na\na port=2").starts_with("f:3: a is named again with another"));
        assert_eq!(hosts("a:2 slots=3"), "f:1: slots is given twice");
        assert_eq!(hosts("a slots=3 max_slots=2"), "f:1: slots=3 is more than max_slots=2");
        assert_eq!(hosts("a\n/* b\nc"), "f:2: the comment that starts with /* has no end");
        assert_eq!(hosts("# a\n"), "the hostfile f names no host");
    }

    #[test]
    fn the_editor_does_not_matter() {
        let clean = "# café\na slots=2\n\nb:3\n";
        let utf16: Vec<u8> =
            format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let latin1: Vec<u8> = clean.chars().map(|letter| letter as u8).collect();
        let texts = [
            clean.replace('\n', "\r\n"),
            clean.replace('\n', "\r"),
            clean.replace(' ', "\t"),
            clean.replace(' ', "\u{a0}"),
            clean.replace('\n', "  \n  "),
            format!("\u{feff}{}", clean.trim_end()),
        ];
        for bytes in texts.map(String::into_bytes).into_iter().chain([utf16, latin1]) {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, &bytes).unwrap();
            assert_eq!(
                summary(&read_hostfile(file.path(), Slots::PerCore).unwrap().allocation.hosts),
                "a=2 b=3",
                "{bytes:?}"
            );
        }
    }
}
