//! A policy with defaults for the settings that were not given, and checked for contradictions.

use crate::policy::Defaults;
use crate::values::{Ranking, Target};
use crate::{Demand, Error, Mapping, Object, Policy, Request};

/// The rules for one program.
pub(crate) struct Rules<'a> {
    pub policy: &'a Policy,
    pub mapping: Mapping,
    pub ranking: Ranking,
    pub target: Target,
    /// What counts as one CPU.
    pub unit: Object,
    pub cpus_per_rank: u32,
    pub shortage: Shortage,
    /// No binding was given, so the job's size decides between cores and NUMA domains.
    binds_by_job_size: bool,
    /// No binding was given, so ranks are bound only on a host that they fill.
    pub binds_when_full: bool,
}

/// What happens on a host with too few CPUs for its ranks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shortage {
    Refuse,
    Overload,
    Unbind,
}

impl<'a> Rules<'a> {
    pub fn new(request: &Request<'a>, demand: &Demand) -> Result<Self, Error> {
        let policy = request.policy;
        let is_safe = policy.defaults == Defaults::Safe;
        let cpus_per_rank = policy.cpus_per_rank.unwrap_or(1);
        let mapping = mapping(policy, demand, !request.list.is_empty())?;
        let object = mapping.object();
        let bound_to =
            if let Some(Target::Object(object)) = policy.target { Some(object) } else { None };
        let unit = match bound_to {
            Some(object @ (Object::Core | Object::Thread)) if cpus_per_rank > 1 => object,
            Some(object) if cpus_per_rank > 1 => return Err(Error::SeveralCpusOf(object)),
            _ if bound_to == Some(Object::Thread) || object == Object::Thread => Object::Thread,
            _ => policy.unit,
        };
        let has_threads = || {
            request
                .hosts
                .iter()
                .any(|it| it.topology.count(Object::Thread) > it.topology.count(Object::Core))
        };
        if let Some(larger) =
            bound_to.filter(|&it| it < object && (it != Object::Core || has_threads()))
        {
            return Err(Error::BindingAboveMapping(larger, object));
        }
        // A rank needs several cores, but is mapped to one. Open MPI 4 also gives it the next
        // cores, and Open MPI 5 refuses.
        let mapping = if cpus_per_rank > 1
            && object == Object::Core
            && unit == object
            && matches!(mapping, Mapping::Object(_))
        {
            Mapping::Slot
        } else {
            mapping
        };
        let object = mapping.object();

        let names_cpus =
            cpus_per_rank > 1 || matches!(mapping, Mapping::CpuList(_) | Mapping::Rankfile);
        let (mut binds_by_job_size, mut binds_when_full) = (false, false);
        let target = match &policy.target {
            Some(Target::Nothing)
                if !is_safe
                    && (policy.cpus_per_rank.is_some()
                        || matches!(mapping, Mapping::CpuList(_))) =>
            {
                return Err(Error::CpusWithoutBinding);
            }
            Some(target) => target.clone(),
            None if names_cpus => Target::Object(unit),
            None if policy.oversubscribe == Some(true) && !is_safe && !policy.overload => {
                Target::Nothing
            }
            None if policy.cpus_per_rank.is_some() => Target::Object(unit),
            None if object != Object::Node => Target::Object(object),
            None => {
                (binds_by_job_size, binds_when_full) = (!is_safe, is_safe);
                if is_safe { Target::Nothing } else { Target::Object(unit) }
            }
        };
        let binding_was_requested = policy.target.is_some()
            || names_cpus
            || (!is_safe && matches!(mapping, Mapping::Object(_)));
        let shortage = match (policy.overload, binding_was_requested && !policy.is_for_children) {
            (true, _) => Shortage::Overload,
            (false, true) => Shortage::Refuse,
            (false, false) => Shortage::Unbind,
        };
        let ranking = match (policy.ranking, &mapping) {
            (Some(Ranking::Fill | Ranking::Span), Mapping::Node) => {
                return Err(Error::RankingNeedsObjects);
            }
            (Some(Ranking::Fill | Ranking::Span), _) if !is_safe && object == Object::Node => {
                return Err(Error::RankingNeedsObjects);
            }
            (Some(Ranking::Object(_)) | None, Mapping::Node) => Ranking::Node,
            (Some(ranking), _) => ranking,
            (None, Mapping::Object(_)) if policy.span => Ranking::Span,
            (None, Mapping::Object(_)) if !demand.wraps => Ranking::Fill,
            (None, _) => Ranking::Slot,
        };
        Ok(Self {
            policy,
            mapping,
            ranking,
            target,
            unit,
            cpus_per_rank,
            shortage,
            binds_by_job_size,
            binds_when_full,
        })
    }

    pub fn apply_job_size(&mut self, ranks: u64) {
        if self.binds_by_job_size && ranks > 2 {
            self.target = Target::Object(Object::Numa);
        }
    }

    /// Whether a rank's CPUs may be in two packages, if no single package has enough free CPUs.
    pub fn may_span_packages(&self) -> bool {
        self.policy.defaults == Defaults::Safe
    }
}

fn mapping(policy: &Policy, demand: &Demand, has_list: bool) -> Result<Mapping, Error> {
    Ok(match (&policy.mapping, &policy.cpu_list, &policy.target) {
        (None | Some(Mapping::Slot), Some(list), _) => Mapping::CpuList(list.clone()),
        (Some(_), Some(_), _) => return Err(Error::CpuListWithMapping),
        (Some(mapping), ..) => mapping.clone(),
        _ if has_list => Mapping::Sequence,
        _ if policy.cpus_per_rank > Some(1)
            || (demand.ranks_per_node.is_some() && !demand.wraps) =>
        {
            Mapping::Slot
        }
        (None, None, Some(Target::Object(object))) => Mapping::Object(*object),
        (None, None, None) if policy.defaults == Defaults::OpenMpi5 => Mapping::Object(policy.unit),
        _ => Mapping::Slot,
    })
}

impl Mapping {
    /// The kind of object that a host's ranks are mapped to.
    pub(crate) fn object(&self) -> Object {
        match *self {
            Self::Object(object) | Self::Pattern(_, object) => object,
            _ => Object::Node,
        }
    }
}
