//! Reads a request to spawn a job, in PMIx, PMI-1 and PMI-2.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use bytes::Bytes;

use crate::bfrops::{Data, Info, Infos, code};
use crate::hold::POINT_KEY;
use crate::pmi::Message;
use crate::request::EVERY_RANK;
use crate::{Edit, Hold, Program, Question, Spawn, preg};

/// A spawn with one of these attributes is refused, since ignoring it would start the wrong job.
const UNSERVED: [&str; 6] =
    ["pmix.dbg", "pmix.debugger", "pmix.cospawn", "pmix.addhost", "pmix.preload", "pmix.alloc"];

fn word(bytes: Bytes) -> OsString {
    OsStr::from_bytes(&bytes).to_owned()
}

fn question(spawn: Spawn) -> Option<Question> {
    let is_sound =
        |it: &Program| !it.command[0].is_empty() && (1..=rmaps::MAX_RANKS).contains(&it.ranks);
    (!spawn.programs.is_empty() && spawn.programs.iter().all(is_sound))
        .then_some(Question::Spawn(spawn))
}

/// Takes the first directive to hold all ranks out of `options`. One for only some ranks stays there.
fn take_hold(options: &mut Infos) -> Option<Hold> {
    let (mut hold, point) = (None, options.string(POINT_KEY));
    options.0.retain(|Info { key, value, .. }| {
        let named = value.to_text().map(|name| String::from_utf8_lossy(&name).into_owned());
        let place = match &key[..] {
            b"pmix.dbg.exec" => Hold::Exec,
            b"pmix.dbg.init" => Hold::Init,
            b"pmix.dbg.notify" => Hold::App(named.or(point.clone())),
            _ => return true,
        };
        match (value.code, value.data.number()) {
            (code::BOOL, 0) => {}
            (code::RANK, rank) if rank != i64::from(EVERY_RANK) => return true,
            (code::UNDEFINED | code::BOOL | code::STRING | code::RANK, _) if hold.is_none() => {
                hold = Some(place)
            }
            _ => return true,
        }
        false
    });
    hold
}

/// The error names what is not served. `None` is a request that makes no sense.
pub(super) fn from_pmix(
    mut options: Infos,
    apps: &[Data],
    is_tool: bool,
) -> Result<Option<Question>, String> {
    let hold = if is_tool { take_hold(&mut options) } else { None };
    let mut programs = Vec::new();
    for app in apps {
        let [path, arguments, environment, directory, ranks, own] = app.parts() else {
            return Ok(None);
        };
        let options = Infos([own.infos().0, options.0.clone()].concat());
        if let Some(info) = options
            .0
            .iter()
            .find(|info| UNSERVED.iter().any(|it| info.key.starts_with(it.as_bytes())))
        {
            return Err(format!("a spawn with {info}"));
        }
        let assigned = environment.parts().iter().map(Data::bytes).filter_map(|entry| {
            let at = memchr::memchr(b'=', &entry)?;
            Some((word(entry.slice(..at)), Edit::Set(word(entry.slice(at + 1..)))))
        });
        let Some(hosts) =
            options.string("pmix.host").map_or(Some(Vec::new()), |map| preg::parse_nodes(&map))
        else {
            return Ok(None);
        };
        programs.push(Program {
            command: [path]
                .into_iter()
                .chain(arguments.parts().iter().skip(1))
                .map(|it| word(it.bytes()))
                .collect(),
            ranks: ranks.number() as u32,
            variables: assigned.chain(options.0.iter().filter_map(edit)).collect(),
            directory: Some(options.text("pmix.wdir").unwrap_or(directory.bytes()))
                .filter(|it| !it.is_empty())
                .map(word),
            search: None,
            hosts,
            hostfile: options.text("pmix.hostfile").map(word),
        });
    }
    Ok(question(Spawn {
        programs,
        map_by: options
            .string("pmix.mapby")
            .or(options.string("pmix.ppr").map(|it| format!("ppr:{it}"))),
        bind_to: options.string("pmix.bindto"),
        hold,
        preput: Vec::new(),
    }))
}

fn edit(Info { key, value, .. }: &Info) -> Option<(OsString, Edit)> {
    let [name, new] = [0, 1].map(|part| word(value.data.part(part).bytes()));
    let separator = word(vec![value.data.part(2).number() as u8].into());
    Some(match &key[..] {
        b"pmix.envar.set" => (name, Edit::Set(new)),
        b"pmix.envar.add" => (name, Edit::Add(new)),
        b"pmix.envar.prepnd" => (name, Edit::Prepend(new, separator)),
        b"pmix.envar.appnd" => (name, Edit::Append(new, separator)),
        b"pmix.envar.unset" => (word(value.to_text()?), Edit::Unset),
        _ => return None,
    })
}

/// The fields' names in PMI-1, and in PMI-2.
type Names = [&'static str; 7];
const ONE: Names =
    ["execname", "nprocs", "arg", "info_key_", "info_val_", "preput_key_", "preput_val_"];
const TWO: Names = ["subcmd", "maxprocs", "argv", "infokey", "infoval", "ppkey", "ppval"];

/// From a message for each program.
pub(super) fn from_pmi1(blocks: &[Message]) -> Option<Question> {
    from_pmi(blocks, ONE)
}

pub(super) fn from_pmi2(message: &Message) -> Option<Question> {
    from_pmi(
        &Vec::from_iter(
            message.0.chunk_by(|_, (key, _)| key != TWO[0]).map(|it| Message(it.to_vec())),
        ),
        TWO,
    )
}

fn from_pmi(
    blocks: &[Message],
    [path, ranks, argument, key, value, put_key, put_value]: Names,
) -> Option<Question> {
    let program = |block: &Message| {
        let info = |name: &str| {
            block
                .series(key)
                .zip(block.series(value))
                .find(|(key, _)| key == name)
                .map(|(_, value)| value)
        };
        let hosts = info("host").or(info("hosts")).unwrap_or_default();
        Some(Program {
            command: [block.field(path)?]
                .into_iter()
                .chain(block.series(argument))
                .map(word)
                .collect(),
            ranks: block.number(ranks)? as u32,
            variables: Vec::new(),
            directory: info("wdir").map(word),
            search: info("path").map(word),
            hosts: String::from_utf8_lossy(&hosts)
                .split_terminator(',')
                .map(str::to_owned)
                .collect(),
            hostfile: info("hostfile").map(word),
        })
    };
    let preput = blocks
        .iter()
        .flat_map(|block| block.series(put_key).zip(block.series(put_value)))
        .collect();
    // In PMI-2 the first block only counts the others.
    let programs = blocks.iter().filter(|block| block.field(path).is_some()).map(program);
    question(Spawn { programs: programs.collect::<Option<_>>()?, preput, ..Spawn::default() })
}
