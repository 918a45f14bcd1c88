//! `[user@]name[:slots]`, the form that `-H` and hostfiles share.

use std::net::Ipv6Addr;

use super::{Allocation, Error, Host, HostSet, MAX_HOSTS, Mistake, Origin, Slots, ranges};

#[derive(Debug)]
pub(super) struct Entry {
    pub names: Vec<String>,
    pub user: Option<String>,
    pub slots: Option<Slots>,
}

impl Entry {
    /// `remaining` is how many more names the list may have. This entry's names are subtracted from
    /// it.
    pub fn parse(text: &str, remaining: &mut usize) -> Result<Self, Mistake> {
        let (user, rest) = match text.rsplit_once('@') {
            Some((user, rest)) => (Some(user_name(user)?), rest),
            None => (None, text),
        };
        let (pattern, count) = match rest.rsplit_once(':') {
            Some((pattern, count)) if ipv6(rest).is_none() => (pattern, Some(count)),
            _ => (rest, None),
        };
        let names = match ipv6(pattern) {
            Some(address) => vec![address.to_owned()],
            None => ranges::expand(pattern, *remaining)?
                .into_iter()
                .map(host_name)
                .collect::<Result<_, _>>()?,
        };
        *remaining = remaining.checked_sub(names.len()).ok_or(Mistake::TooMany)?;
        let slots = match count {
            None => None,
            Some("*") => Some(Slots::PerCore),
            Some(count) => Some(Slots::Stated(number("the count of slots", count)?)),
        };
        Ok(Self { names, user, slots })
    }
}

/// The address in `text`, which may have brackets around it and a zone at its end.
fn ipv6(text: &str) -> Option<&str> {
    let bare = text.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')).unwrap_or(text);
    let (address, zone) = bare.split_once('%').unwrap_or((bare, ""));
    (address.parse::<Ipv6Addr>().is_ok() && zone.chars().all(is_plain)).then_some(bare)
}

/// Whether a name may contain `letter`. Names appear in a remote shell's command line, and through
/// ssh_config even in a local shell's.
fn is_plain(letter: char) -> bool {
    letter.is_ascii_alphanumeric() || "._-+".contains(letter)
}

fn host_name(name: String) -> Result<String, Mistake> {
    match name {
        _ if name.starts_with('-') => Err(Mistake::Dash(name)),
        _ if name.is_empty() || !name.chars().all(is_plain) => Err(Mistake::Name(name)),
        _ => Ok(name),
    }
}

pub(super) fn user_name(name: &str) -> Result<String, Mistake> {
    match name.to_owned() {
        name if name.starts_with('-') => Err(Mistake::Dash(name)),
        name if name.is_empty() || !name.chars().all(|it| is_plain(it) || it == '@') => {
            Err(Mistake::User(name))
        }
        name => Ok(name),
    }
}

pub(super) fn number<T: std::str::FromStr>(what: &'static str, text: &str) -> Result<T, Mistake> {
    text.parse().map_err(|_| Mistake::Number(what, text.to_owned()))
}

/// The names in a scheduler's list, which has ranges but no users or counts.
pub(crate) fn expand_names(list: &str) -> Result<Vec<String>, Mistake> {
    let mut names = Vec::new();
    for pattern in ranges::split(list) {
        for name in ranges::expand(pattern, MAX_HOSTS - names.len())? {
            names.push(host_name(name)?);
        }
    }
    Ok(names)
}

/// Gives a host one slot for each time that it is named. `+n0` means the first host of an
/// allocation, which here is this machine.
pub fn of_names<'a>(
    names: impl Iterator<Item = &'a str>,
    origin: Origin,
) -> Result<Allocation, Error> {
    let mut set = HostSet::default();
    for name in names.map(|name| if name.starts_with("+n") { "localhost" } else { name }) {
        let name = ipv6(name).map_or_else(|| host_name(name.into()), |address| Ok(address.into()));
        let name = name.map_err(|mistake| Error::Name(origin.clone(), mistake))?;
        set.add(Host { slots: Slots::Stated(1), ..Host::named(name) });
    }
    set.into_allocation(origin)
}

/// Parses the value of `-H`, where a name without a count has `default_slots` slots.
pub fn parse_list(list: &str, default_slots: Slots) -> Result<Allocation, Error> {
    let (mut set, mut remaining) = (HostSet::default(), MAX_HOSTS);
    for item in ranges::split(list) {
        let Entry { names, user, slots } =
            Entry::parse(item, &mut remaining).map_err(Error::List)?;
        for name in names {
            let host = Host {
                user: user.clone(),
                slots: slots.unwrap_or(default_slots),
                ..Host::named(name)
            };
            set.add_checking_login(host).map_err(Error::List)?;
        }
    }
    set.into_allocation(Origin::HostOption)
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn summary(hosts: &[Host]) -> String {
        let one = |host: &Host| {
            let user = host.user.as_ref().map(|user| format!("{user}@")).unwrap_or_default();
            let slots =
                if let Slots::Stated(count) = host.slots { count.to_string() } else { "*".into() };
            let limit = host.max_slots.map(|limit| format!("/{limit}")).unwrap_or_default();
            format!("{user}{}={slots}{limit}", host.name)
        };
        hosts.iter().map(one).collect::<Vec<_>>().join(" ")
    }

    fn parse(list: &str) -> String {
        parse_list(list, Slots::Stated(1))
            .map_or_else(|error| error.to_string(), |it| summary(&it.hosts))
    }

    #[test]
    fn repeats_add_up_and_names_stay_whole() {
        assert_eq!(parse("a:2,b,a,me@c.x:*,c.y"), "a=3 b=1 me@c.x=* c.y=1");
        assert_eq!(parse("n[1-2]:4, 9_box"), "n1=4 n2=4 9_box=1");
    }

    #[test]
    fn an_ipv6_address_takes_its_count_after_brackets() {
        assert_eq!(
            parse("::1,[fd00::2]:3,fd00::2:3,fe80::1%eth0:2"),
            "::1=1 fd00::2=3 fd00::2:3=1 fe80::1%eth0=2"
        );
    }

    #[test]
    fn what_a_shell_or_ssh_could_misread_is_refused() {
        assert_eq!(
            parse("-oProxyCommand"),
            r#"cannot use the list of hosts: "-oProxyCommand" starts with -, so ssh would take it for an option"#
        );
        assert_eq!(
            parse("-l@a"),
            r#"cannot use the list of hosts: "-l" starts with -, so ssh would take it for an option"#
        );
        assert_eq!(parse("a;b"), r#"cannot use the list of hosts: "a;b" is not a host name"#);
        assert_eq!(
            parse("a:x"),
            r#"cannot use the list of hosts: the count of slots must be a whole number, not "x""#
        );
        assert_eq!(parse(","), "-H names no host");
    }
}
