//! The dialects of the command line: Open MPI's, Hydra's, Intel MPI's and torchrun's.
//!
//! The three MPI launchers share many options, and give some of them different meanings. `detect` chooses
//! the dialect of a command line, and the result is a [`Choice`].
//!
//! | What differs | Where |
//! |---|---|
//! | The meaning of an option's name | Rows of that name in `table` |
//! | Counts of hosts, and whether they are a limit | `hosts` |
//! | The default binding, and sharing cores | [`Choice::adjust_placement`] |
//! | All that is different under torchrun | `torchrun` |

use std::fmt;

use mca::{Component, Entry, Framework, Setting, Source};
use rmaps::{IntelPinning, Pinning};

pub static FRAMEWORK: Framework<Dialect> = Framework::new(
    "dialect",
    "Whose meaning the command line has",
    &[
        &Component::new("ompi", "Open MPI's mpirun", Dialect::OpenMpi),
        &Component::new("hydra", "Hydra, MPICH's mpiexec", Dialect::Hydra),
        &Component::new("intel", "Intel MPI's mpirun", Dialect::Intel),
    ],
)
.also(&[], &[("openmpi", "ompi"), ("mpich", "hydra"), ("impi", "intel")]);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// prun's own options are Open MPI's, so this is also the dialect of a line with no evidence.
    #[default]
    OpenMpi,
    Hydra,
    Intel,
    /// It adds options and defaults to Open MPI's. No parameter chooses it.
    Torchrun,
}

/// A set of dialects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Dialects(u8);

impl Dialects {
    pub const NONE: Self = Self(0);
    pub const OPEN_MPI: Self = Self::only(Dialect::OpenMpi);
    pub const HYDRA: Self = Self::only(Dialect::Hydra);
    pub const INTEL: Self = Self::only(Dialect::Intel);
    pub const HYDRA_AND_INTEL: Self = Self::HYDRA.or(Self::INTEL);
    pub const TORCHRUN: Self = Self::only(Dialect::Torchrun);
    /// All MPI launchers. Their common options work under torchrun too.
    pub const ALL: Self = Self::OPEN_MPI.or(Self::HYDRA_AND_INTEL);

    pub(super) const fn only(dialect: Dialect) -> Self {
        Self(1 << dialect as u8)
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn has(self, dialect: Dialect) -> bool {
        self.and(Self::only(dialect)) != Self::NONE
    }
}

#[derive(Clone, Debug, Default)]
pub struct Choice {
    pub dialect: Dialect,
    /// Each piece of evidence that ruled a dialect out.
    pub(super) reasons: Vec<String>,
    /// The launchers whose variables are read.
    pub variables_of: Dialects,
    /// True if the command is called `prun` and has only the common options. Ranks are then placed by
    /// prun's own rules. The dialect matters only for a job that those rules refuse.
    pub uses_prun_defaults: bool,
    pub is_called_prun: bool,
}

impl Choice {
    /// The MPI launcher whose rules apply. Under prun's defaults and under torchrun, that is Open MPI.
    pub fn rules(&self) -> Dialect {
        if self.uses_prun_defaults || self.is_torchrun() { Dialect::OpenMpi } else { self.dialect }
    }

    pub(super) fn is_torchrun(&self) -> bool {
        self.dialect == Dialect::Torchrun
    }

    /// The hint for a variable or parameter of `dialect` that is ignored under prun's own rules.
    pub(super) fn how_to_follow(dialect: &str) -> String {
        format!("it counts with --mca dialect {dialect}, or when prun is called as mpirun")
    }

    /// The parameter defaults of this dialect. Under Hydra and Intel MPI, ranks write to pipes and
    /// their output is not flushed after each line.
    pub(super) fn default_parameters(&self) -> Vec<Entry> {
        let off = Setting { value: "false".into(), source: Source::Default };
        let entry = Entry::derived("pmdl_base_flush_lines", off);
        Vec::from_iter((self.rules() != Dialect::OpenMpi).then_some(entry))
    }

    /// Applies the dialect's placement defaults wherever the user has made no choice.
    pub fn adjust_placement(&self, policy: &mut rmaps::Policy) {
        policy.wraps_when_full = self.uses_prun_defaults && self.dialect != Dialect::OpenMpi;
        let default = match self.dialect {
            _ if self.uses_prun_defaults => return,
            Dialect::OpenMpi => return,
            Dialect::Hydra | Dialect::Torchrun => Pinning::Unbound,
            Dialect::Intel => Pinning::Intel(IntelPinning::default()),
        };
        policy.allow_overload();
        policy.oversubscribe.get_or_insert(true);
        if policy.binding_is_unspecified() {
            policy.pinning = Some(default);
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launcher = match self.dialect {
            Dialect::OpenMpi => "Open MPI",
            Dialect::Hydra => "Hydra",
            Dialect::Intel => "Intel MPI",
            Dialect::Torchrun => "torchrun",
        };
        match &self.reasons[..] {
            [] => write!(f, "{launcher}, by default")?,
            reasons => write!(f, "{launcher}, because of {}", reasons.join(" and "))?,
        }
        if self.uses_prun_defaults && self.dialect != Dialect::OpenMpi {
            f.write_str("; a job that fits is placed by prun's own rules")?;
        }
        Ok(())
    }
}
