//! IBM Spectrum LSF, with daemons through `blaunch`.

use std::ffi::OsString;

use mca::Component;

use crate::plm::Method;
use crate::plm::starter::PerHost;
use crate::scheduler::{Context, Detect};
use crate::{Allocation, Error, Scheduler};

pub(crate) static COMPONENT: Component<Detect> = Component::new("lsf", "An LSF job", detect);
pub(crate) static STARTER: Component<Method> = Component::new("lsf", "blaunch", Method::Scheduler);

const MARKER: &str = "LSB_JOBID";
const PAIRS: &str = "LSB_MCPU_HOSTS";

fn detect(context: &Context<'_>) -> Result<Option<Scheduler>, Error> {
    if context.path(MARKER).is_none() {
        return Ok(None);
    }
    let allocation = match context.text(PAIRS) {
        Some(pairs) => {
            let words: Vec<_> = pairs.split_whitespace().collect();
            let counts: Option<Vec<_>> =
                words.chunks(2).map(|pair| Some((pair[0], pair.get(1)?.parse().ok()?))).collect();
            let counts = counts.ok_or_else(|| {
                Error::malformed(PAIRS, "expected names and counts in turn, as in \"a 4 b 2\"")
            })?;
            Allocation::from_scheduler(PAIRS.into(), counts)?
        }
        None => {
            let (text, source) = context.file("LSB_DJOB_HOSTFILE", MARKER)?;
            Allocation::from_scheduler(source, text.split_whitespace().map(|name| (name, 1)))?
        }
    };
    let scheduler = Scheduler::new(allocation, context.text(MARKER));
    #[cfg(feature = "plm-lsf")]
    let scheduler = scheduler.with_starter(STARTER.name, PerHost(blaunch, |_| None));
    Ok(Some(scheduler))
}

fn blaunch(host: &str) -> Vec<OsString> {
    ["blaunch", "-n", "-no-shell", host].map(Into::into).into()
}
