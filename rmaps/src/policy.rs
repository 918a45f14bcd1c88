//! The placement settings of the user and the site. Each placement option sets one of these
//! parameters.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use mca::{Component, Framework, Param, Setting, Settings, Value};
use serde::{Deserialize, Serialize};

use crate::values::{
    BindTo, CoreKind, CpuList, DefaultSlots, MapBy, Mapping, RankPer, Ranking, Target,
};
use crate::{Object, Pinning, Topology};

/// The components have Open MPI's names.
pub static FRAMEWORK: Framework<()> =
    Framework::new("rmaps", "Placing ranks", &[&ROUND_ROBIN, &PATTERN, &SEQUENCE, &RANKFILE]).with(
        &[
            &MAP_BY.declaration,
            &RANK_BY.declaration,
            &BIND_TO.declaration,
            &CPUS_PER_RANK.declaration,
            &CPU_LIST.declaration,
            &CORE_KIND.declaration,
            &GPUS_PER_RANK.declaration,
            &RANK_PER.declaration,
            &THREADS.declaration,
            &DEFAULT_SLOTS.declaration,
            &OVERSUBSCRIBE.declaration,
            &NO_OVERSUBSCRIBE.declaration,
            &NO_LOCAL.declaration,
            &DEFAULTS.declaration,
            &SHARE_SLOTS.declaration,
        ],
    );

static ROUND_ROBIN: Component<()> =
    Component::new("round_robin", "By slot, node, object or list of CPUs", ());
static PATTERN: Component<()> = Component::new("ppr", "A number of ranks on each object", ());
static SEQUENCE: Component<()> = Component::new("seq", "A rank for each line of the hostfile", ());
static RANKFILE: Component<()> =
    Component::new("rank_file", "As a rankfile says", ()).with(&[&FILE.declaration]);

static MAP_BY: Param<MapBy> =
    Param::new("rmaps_base_mapping_policy", "", "Where ranks go, as with --map-by")
        .also(&["rmaps_default_mapping_policy"]);
static RANK_BY: Param<Option<Ranking>> =
    Param::new("rmaps_base_ranking_policy", "", "How ranks are numbered, as with --rank-by")
        .also(&["rmaps_default_ranking_policy"]);
static BIND_TO: Param<BindTo> =
    Param::new("rmaps_base_binding_policy", "", "What ranks are bound to, as with --bind-to")
        .also(&["hwloc_base_binding_policy", "hwloc_default_binding_policy"]);
static CPUS_PER_RANK: Param<Option<std::num::NonZeroUsize>> =
    Param::new("rmaps_base_cpus_per_rank", "", "How many CPUs each rank is bound to")
        .also(&["rmaps_base_cpus_per_proc"]);
static CPU_LIST: Param<Option<CpuList>> =
    Param::new("rmaps_base_cpu_list", "", "The cores that ranks share, as with --cpu-set").also(&[
        "hwloc_base_cpu_list",
        "hwloc_base_cpu_set",
        "hwloc_default_cpu_list",
        "hwloc_base_slot_list",
    ]);
static CORE_KIND: Param<CoreKind> = Param::new(
    "rmaps_base_core_kind",
    "auto",
    "Which cores of a CPU with two kinds are used, as with --core-kind",
);
static GPUS_PER_RANK: Param<Option<std::num::NonZeroUsize>> =
    Param::new("rmaps_base_gpus_per_rank", "", "How many GPUs each rank gets for itself");
static RANK_PER: Param<Option<RankPer>> = Param::new(
    "rmaps_base_rank_per",
    "",
    "Give each host a rank for each gpu or cpu, or auto, as with --nproc-per-node",
);
static DEFAULT_SLOTS: Param<Option<DefaultSlots>> = Param::new(
    "rmaps_base_default_slots",
    "",
    "The slots of a host with no stated count: a number, cores, hwthreads, sockets or numas",
);
static THREADS: Param<bool> = Param::new(
    "rmaps_base_use_hwthreads",
    "false",
    "Whether CPUs and slots are hardware threads, not cores",
)
.also(&["hwloc_base_use_hwthreads_as_cpus"]);
static OVERSUBSCRIBE: Param<bool> = Param::new(
    "rmaps_base_oversubscribe",
    "false",
    "Whether a host may have more ranks than slots",
);
static NO_OVERSUBSCRIBE: Param<bool> = Param::new(
    "rmaps_base_no_oversubscribe",
    "false",
    "Whether a host's slot count is a limit even if it is only a default",
);
static NO_LOCAL: Param<bool> = Param::new(
    "rmaps_base_no_schedule_local",
    "false",
    "Whether the launcher's own machine gets no ranks",
);
static DEFAULTS: Param<Defaults> = Param::new(
    "rmaps_base_defaults",
    "safe",
    "Which defaults apply: safe, or ompi5 for those of Open MPI 5",
);
static SHARE_SLOTS: Param<bool> = Param::new(
    "rmaps_base_share_slots",
    "true",
    "Whether a job avoids the slots and cores that your other jobs hold",
);
static FILE: Param<Option<OsString>> =
    Param::new("rmaps_rank_file_path", "", "The rankfile").also(&["orte_rankfile"]);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Defaults {
    Safe,
    OpenMpi5,
}

impl Value for Defaults {
    const EXPECTED: &'static str = "safe or ompi5";

    fn parse(text: &OsStr) -> Option<Self> {
        match text.to_str()? {
            "safe" => Some(Self::Safe),
            "ompi5" => Some(Self::OpenMpi5),
            _ => None,
        }
    }
}

/// The placement settings of one job. A setting that was not given is `None`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub mapping: Option<Mapping>,
    /// The rankfile, or the file of a sequence. It is read before the policy is sent anywhere.
    #[serde(skip)]
    pub file: Option<PathBuf>,
    pub oversubscribe: Option<bool>,
    /// Hydra's or Intel MPI's binding. It replaces any other.
    pub pinning: Option<Pinning>,
    /// A job that does not fit is placed as Hydra would: hosts take ranks in turn, past their slots.
    pub wraps_when_full: bool,
    /// `--map-by dist` was asked for. Ranks are mapped by slot instead.
    pub wants_device_distance: bool,
    /// `--bind-to` has the qualifier `REPORT`.
    pub reports_bindings: bool,
    /// The job avoids the slots that the user's other launches hold.
    pub avoids_busy_slots: bool,
    pub(crate) default_slots: DefaultSlots,
    pub(crate) core_kind: CoreKind,
    pub(crate) gpus_per_rank: Option<u32>,
    pub(crate) rank_per: Option<RankPer>,
    pub(crate) ranking: Option<Ranking>,
    /// What `--bind-to` binds to.
    pub(crate) target: Option<Target>,
    pub(crate) cpus_per_rank: Option<u32>,
    pub(crate) cpu_list: Option<CpuList>,
    pub(crate) unit: Object,
    pub(crate) overload: bool,
    pub(crate) span: bool,
    pub(crate) ordered: bool,
    pub(crate) no_local: bool,
    pub(crate) defaults: Defaults,
    pub(crate) is_for_children: bool,
}

impl Policy {
    pub fn select(settings: &Settings) -> Result<Self, mca::Error> {
        let Setting { value: mut map_by, source: map_by_source } = settings.get(&MAP_BY)?;
        let rankfile = settings.get(&FILE)?;
        let mapping_wins = map_by.mapping.as_ref().is_some_and(|it| *it != Mapping::Rankfile)
            && map_by_source.strength() > rankfile.source.strength();
        if let Some(path) = rankfile.value.filter(|_| !mapping_wins) {
            (map_by.mapping, map_by.file) = (Some(Mapping::Rankfile), Some(path.into()));
        }
        // Open MPI 4's way to ask for a sequence was `--mca rmaps seq`.
        if FRAMEWORK.best(settings)?.name == SEQUENCE.name {
            map_by.mapping.get_or_insert(Mapping::Sequence);
        }
        let mapper = match map_by.mapping {
            Some(Mapping::Pattern(..)) => &PATTERN,
            Some(Mapping::Sequence) => &SEQUENCE,
            Some(Mapping::Rankfile) => &RANKFILE,
            _ => &ROUND_ROBIN,
        };
        FRAMEWORK.require(settings, mapper.name, "this mapping")?;

        // The setting from the strongest source wins. If sources are equally strong, the later one
        // in this list wins.
        let (allows, forbids) = (settings.get(&OVERSUBSCRIBE)?, settings.get(&NO_OVERSUBSCRIBE)?);
        let choices = [
            (allows.value.then_some(true), allows.source),
            (forbids.value.then_some(false), forbids.source),
            (map_by.oversubscribe.take(), map_by_source),
        ];
        let strongest =
            choices.into_iter().max_by_key(|(choice, source)| choice.map(|_| source.strength()));

        let unit = if settings.get(&THREADS)?.value { Object::Thread } else { Object::Core };
        let base = Self {
            mapping: None,
            file: None,
            oversubscribe: strongest.and_then(|(choice, _)| choice),
            pinning: None,
            wraps_when_full: false,
            wants_device_distance: false,
            reports_bindings: false,
            avoids_busy_slots: settings.get(&SHARE_SLOTS)?.value,
            default_slots: (settings.get(&DEFAULT_SLOTS)?.value)
                .unwrap_or(DefaultSlots::OnePer(unit)),
            core_kind: settings.get(&CORE_KIND)?.value,
            gpus_per_rank: settings.get(&GPUS_PER_RANK)?.value.map(|count| count.get() as u32),
            rank_per: settings.get(&RANK_PER)?.value,
            ranking: settings.get(&RANK_BY)?.value,
            target: None,
            cpus_per_rank: settings.get(&CPUS_PER_RANK)?.value.map(|count| count.get() as u32),
            cpu_list: settings.get(&CPU_LIST)?.value,
            unit,
            overload: false,
            span: false,
            ordered: false,
            no_local: settings.get(&NO_LOCAL)?.value,
            defaults: settings.get(&DEFAULTS)?.value,
            is_for_children: false,
        };
        Ok(base.with_options(map_by, settings.get(&BIND_TO)?.value))
    }

    fn with_options(self, map_by: MapBy, bind_to: BindTo) -> Self {
        Self {
            mapping: map_by.mapping.or(self.mapping),
            file: map_by.file,
            wants_device_distance: map_by.is_by_distance,
            reports_bindings: bind_to.reports,
            oversubscribe: map_by.oversubscribe.or(self.oversubscribe),
            target: bind_to.target.or(self.target),
            cpus_per_rank: map_by.cpus_per_rank.or(bind_to.cpus_per_rank).or(self.cpus_per_rank),
            unit: map_by.unit.unwrap_or(self.unit),
            overload: self.overload || bind_to.overload,
            span: self.span || map_by.span,
            ordered: self.ordered || map_by.ordered || bind_to.ordered,
            no_local: self.no_local || map_by.no_local,
            ..self
        }
    }

    /// The policy for a spawned job, which may have its own `map_by` and `bind_to`. Settings that
    /// only make sense for the first job are not inherited. The spawned ranks run unbound where no
    /// CPU is free.
    pub fn for_children(&self, map_by: Option<&str>, bind_to: Option<&str>) -> Option<Self> {
        let map_by = MapBy::parse(map_by.unwrap_or_default().as_ref())?;
        let bind_to = BindTo::parse(bind_to.unwrap_or_default().as_ref())?;
        let is_general = |it: &Mapping| {
            matches!(it, Mapping::Slot | Mapping::Node | Mapping::Object(_)) && !self.wants_gpus()
        };
        let inherited = Self {
            mapping: self.mapping.clone().filter(is_general),
            target: self.target.clone().filter(|it| !matches!(it, Target::Numbers(_))),
            cpu_list: None,
            pinning: None,
            gpus_per_rank: None,
            rank_per: None,
            ranking: None,
            is_for_children: true,
            ..self.clone()
        };
        let child = inherited.with_options(map_by, bind_to);
        (!matches!(child.mapping, Some(Mapping::Sequence | Mapping::Rankfile))).then_some(child)
    }

    /// Whether none of the settings affects which CPUs the ranks get.
    pub fn binding_is_unspecified(&self) -> bool {
        let is_by_host = matches!(
            self.mapping,
            None | Some(
                Mapping::Slot
                    | Mapping::Node
                    | Mapping::Sequence
                    | Mapping::Pattern(_, Object::Node)
            )
        );
        is_by_host
            && self.pinning.is_none()
            && self.target.is_none()
            && self.cpus_per_rank.is_none()
            && self.cpu_list.is_none()
    }

    /// Whether the user chose the ranks' CPUs. A binding that only follows from a mapping, or from
    /// the launcher that prun imitates, does not count: it is a default.
    pub fn asks_for_binding(&self) -> bool {
        self.target.is_some()
            || self.cpus_per_rank.is_some()
            || self.cpu_list.is_some()
            || self.pinning.as_ref().is_some_and(|it| *it != Pinning::Intel(Default::default()))
            || matches!(self.core_kind, CoreKind::Performance | CoreKind::Efficiency)
            || self.mapping.as_ref().is_some_and(|it| {
                matches!(it, Mapping::Rankfile | Mapping::CpuList(_)) || it.object() == Object::Gpu
            })
    }

    pub fn cpus_per_rank(&self) -> Option<u32> {
        self.cpus_per_rank
    }

    /// How many GPUs each rank gets for itself.
    pub fn gpus_per_rank(&self) -> u32 {
        self.gpus_per_rank.unwrap_or(self.wants_gpus().into())
    }

    /// The N of `ppr:N:node`.
    pub fn ranks_per_node(&self) -> Option<u32> {
        match self.mapping {
            Some(Mapping::Pattern(count, Object::Node)) => Some(count),
            _ => None,
        }
    }

    /// Whether the user asked for `--bind-to none`.
    pub fn forbids_binding(&self) -> bool {
        matches!(self.target, Some(Target::Nothing))
    }

    pub fn wants_gpus(&self) -> bool {
        self.mapping.as_ref().is_some_and(|mapping| mapping.object() == Object::Gpu)
            || self.gpus_per_rank.is_some()
            || self.pinning.as_ref().is_some_and(Pinning::wants_gpus)
    }

    /// Whether the hosts' GPUs must be known, even if no rank gets any for itself.
    pub fn counts_gpus(&self) -> bool {
        self.wants_gpus() || self.rank_per.is_some_and(|it| it != RankPer::Cpu)
    }

    pub fn excludes_this_machine(&self) -> bool {
        self.no_local
    }

    /// Lets ranks share the CPUs that they are bound to, as Hydra and Intel MPI always do.
    pub fn allow_overload(&mut self) {
        self.overload = true;
    }

    /// The slots of a host for which nobody stated a count.
    pub fn default_slots(&self, topology: &Topology) -> u32 {
        match self.default_slots {
            DefaultSlots::Count(count) => count,
            DefaultSlots::OnePer(unit) => {
                self.core_kind.cores_of(topology).as_ref().unwrap_or(topology).count(unit)
            }
        }
    }

    /// Whether this machine's cores limit a job that names no hosts.
    pub fn limits_this_machine(&self) -> bool {
        self.defaults == Defaults::OpenMpi5
    }
}
