//! The text formats of `prun-info`: for people, for scripts, and for the manual.

use std::io::{self, Write};

use mca::Source;

use super::survey::{BASE, Component, Parameter, Passed, Survey};

fn installation(survey: &Survey) -> impl Iterator<Item = (&str, &str)> {
    let places = [
        ("prefix", &survey.prefix),
        ("sysconfdir", &survey.sysconfdir),
        ("libdir", &survey.libdir),
    ];
    places
        .into_iter()
        .chain(survey.files.iter().map(|file| ("parameters", file)))
        .map(|(label, path)| (label, path.as_str()))
}

fn summary(component: &Component) -> String {
    let mark = component.inactive.as_ref().map(|cause| format!(" [inactive: {}]", one_line(cause)));
    one_line(&component.help) + &mark.unwrap_or_default()
}

pub fn overview(survey: &Survey, out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "prun {}\n  {:<12} {}",
        survey.version,
        "platform",
        survey.platform.unwrap_or("none")
    )?;
    for (label, path) in installation(survey) {
        writeln!(out, "  {label:<12} {}", one_line(path))?;
    }
    for (framework, component) in survey.components() {
        match component.name.as_str() {
            BASE => writeln!(out, "\n{framework}: {}", component.help)?,
            name => writeln!(
                out,
                "  {name:<12} {:<6} {}",
                component.version.unwrap_or(""),
                summary(component)
            )?,
        }
    }
    Ok(())
}

pub fn parameters(survey: &Survey, out: &mut impl Write) -> io::Result<()> {
    for (framework, component) in survey.components() {
        writeln!(out, "{framework} {}: {}", component.name, summary(component))?;
        for Parameter { name, value, default, kind, source, synonyms, help } in
            &component.parameters
        {
            writeln!(
                out,
                "  {name} = {value:?}\n      {help}\n      {kind}, default {default:?}, from {}",
                one_line(&source.to_string())
            )?;
            if !synonyms.is_empty() {
                writeln!(out, "      also {}", synonyms.join(", "))?;
            }
        }
        writeln!(out)?;
    }
    for Passed { variable, value, source } in &survey.passed_on {
        writeln!(out, "ranks get {variable} = {value:?}, from {}", one_line(source))?;
    }
    Ok(())
}

pub fn parsable(survey: &Survey, with_parameters: bool, out: &mut impl Write) -> io::Result<()> {
    let mut line = |key: &str, value: &str| {
        let quote = if value.contains(':') { "\"" } else { "" };
        writeln!(out, "{key}:{quote}{}{quote}", one_line(value))
    };
    if !with_parameters {
        line("prun:version:full", survey.version)?;
        line("config:platform", survey.platform.unwrap_or("none"))?;
        installation(survey).try_for_each(|(label, path)| line(&format!("path:{label}"), path))?;
    }
    for (framework, component) in survey.components() {
        let start = format!("mca:{framework}:{}", component.name);
        if component.name != BASE {
            line(
                &format!("{start}:version"),
                &format!("component:{}", component.version.unwrap_or("unknown")),
            )?;
        }
        component
            .inactive
            .iter()
            .try_for_each(|cause| line(&format!("{start}:inactive"), cause))?;
        for parameter in component.parameters.iter().filter(|_| with_parameters) {
            let synonyms = parameter.synonyms.iter();
            let names =
                [(parameter.name, synonyms.clone().map(|&it| ("synonym:name", it)).collect())];
            for (name, relatives) in names
                .into_iter()
                .chain(synonyms.map(|&it| (it, vec![("synonym_of:name", parameter.name)])))
            {
                let source = source(&parameter.source);
                let fields = [
                    ("value", parameter.value.as_str()),
                    ("source", &source),
                    (
                        "status",
                        if matches!(parameter.source, Source::Override { .. }) {
                            "read-only"
                        } else {
                            "writeable"
                        },
                    ),
                    ("level", "1"),
                    ("help", parameter.help),
                    ("default", parameter.default),
                    ("deprecated", "no"),
                    ("type", parameter.kind),
                    ("disabled", if component.inactive.is_some() { "true" } else { "false" }),
                ];
                for (field, value) in fields.into_iter().chain(relatives) {
                    line(&format!("{start}:param:{name}:{field}"), value)?;
                }
            }
        }
    }
    Ok(())
}

/// Where a value was set, in the words that `ompi_info` uses.
fn source(source: &Source) -> String {
    match source {
        Source::Default => "default".into(),
        Source::File { .. } => format!("file ({source})"),
        Source::Override { .. } => format!("override ({source})"),
        Source::Variable(_) => "environment".into(),
        Source::Option(_) => "command line".into(),
    }
}

pub fn markdown(survey: &Survey, out: &mut impl Write) -> io::Result<()> {
    let code = |words: &[&str]| {
        Vec::from_iter(words.iter().filter(|it| !it.is_empty()).map(|it| format!("`{it}`")))
            .join(", ")
    };
    writeln!(
        out,
        "# Parameter reference\n\n`prun-info --markdown` writes this page. [Parameters](parameters.md) says how to set them."
    )?;
    for framework in &survey.frameworks {
        writeln!(out, "\n## {}\n\n{}.\n", framework.name, framework.help)?;
        for component in
            framework.components.iter().filter(|it| it.name != BASE && it.version.is_some())
        {
            writeln!(out, "- `{}`: {}", component.name, component.help)?;
        }
        let parameters = framework.components.iter().flat_map(|it| &it.parameters);
        let mut rows =
            parameters.filter(|it| it.name != framework.name || !it.synonyms.is_empty()).peekable();
        if rows.peek().is_some() {
            writeln!(out, "\n| Parameter | Default | Meaning | Also |\n|---|---|---|---|")?;
        }
        for it in rows {
            writeln!(
                out,
                "| `{}` | {} | {} | {} |",
                it.name,
                code(&[it.default]),
                it.help,
                code(it.synonyms)
            )?;
        }
    }
    Ok(())
}

/// Escapes control characters, so that a user's value stays on one line.
fn one_line(text: &str) -> String {
    crate::ui::message::Escaped(text).to_string()
}
