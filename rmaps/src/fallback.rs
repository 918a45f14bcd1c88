//! The entry point of placement. A job that does not fit is tried again with looser limits, if its
//! policy allows that.

use crate::policy::Defaults;
use crate::{Demand, Error, Offer, Placement, Policy, Request, core_kinds};

pub fn place(request: &Request<'_>) -> Result<Placement, Error> {
    use Error::*;
    match core_kinds::place(request) {
        Err(TooFewSlots { .. } | PastMaxSlots { .. } | TooFewCpus { .. })
            if request.policy.wraps_when_full && request.policy.oversubscribe.is_none() =>
        {
            let policy =
                Policy { oversubscribe: Some(true), overload: true, ..request.policy.clone() };
            let unlimited = |offer: &Offer| Offer { max_slots: None, ..offer.clone() };
            let hosts = Vec::from_iter(request.hosts.iter().map(unlimited));
            let wrapping = |demand: &Demand| Demand { wraps: true, ..demand.clone() };
            let apps = Vec::from_iter(request.apps.iter().map(wrapping));
            core_kinds::place(&Request { policy: &policy, hosts: &hosts, apps: &apps, ..*request })
        }
        // As in Open MPI 4, `--oversubscribe` also lets ranks share the CPUs that they are bound to.
        Err(TooFewCpus { .. })
            if request.policy.oversubscribe == Some(true)
                && request.policy.defaults == Defaults::Safe =>
        {
            let policy = Policy { overload: true, ..request.policy.clone() };
            core_kinds::place(&Request { policy: &policy, ..*request })
        }
        result => result,
    }
}
