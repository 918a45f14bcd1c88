//! The options of a task farm, and which other options they exclude.

use std::path::PathBuf;

use super::error::Error;
use crate::tasks::Source;

#[derive(Debug, Default)]
pub struct FarmOptions {
    /// Where the tasks come from. The command is a farm if there is a source.
    pub source: Option<Source>,
    pub log: Option<PathBuf>,
    pub resumes: bool,
    pub retries: Option<u32>,
    pub max_failures: Option<u64>,
    pub keeps_order: bool,
    has_several_sources: bool,
}

impl FarmOptions {
    pub(super) fn set_source(&mut self, source: Source) {
        self.has_several_sources |= self.source.replace(source).is_some();
    }

    pub fn has_lines(&self) -> bool {
        matches!(self.source, Some(Source::Lines(_)))
    }

    /// `others` are the options that a farm cannot serve, each with whether it was given.
    pub(super) fn check(&self, others: &[(&'static str, bool)]) -> Result<(), Error> {
        let first_given =
            |options: &[(&'static str, bool)]| options.iter().find(|it| it.1).map(|it| it.0);
        let own = [
            ("--task-log", self.log.is_some()),
            ("--resume", self.resumes),
            ("--retries", self.retries.is_some()),
            ("--max-failures", self.max_failures.is_some()),
            ("--keep-order", self.keeps_order),
        ];
        let error = match self.source {
            None => first_given(&own).map(Error::NeedsFarm),
            Some(_) if self.has_several_sources => Some(Error::SeveralSources),
            Some(_) if self.resumes && self.log.is_none() => Some(Error::NothingToResume),
            Some(_) => first_given(others).map(Error::NotForFarm),
        };
        error.map_or(Ok(()), Err)
    }
}
