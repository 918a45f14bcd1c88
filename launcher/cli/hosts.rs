//! What lists of hosts, hostfiles and their counts mean to Hydra and Intel MPI.

use super::dialect::Dialect;
use super::options::{Counts, Options};

/// Gives the programs' hosts and counts the meaning that they have in the chosen dialect.
pub fn interpret(options: &mut Options) {
    if options.dialect.rules() == Dialect::OpenMpi {
        return;
    }
    let dialect = options.dialect.dialect;
    // In Hydra and Intel MPI, the hosts and the ranks per host apply to all programs.
    let ranks_per_node = options.programs.iter().find_map(|it| it.ranks_per_node);
    let with_hostfile = options.programs.iter().find(|it| it.hostfile.is_some());
    let (hostfile, is_machinefile) =
        with_hostfile.map_or((None, false), |it| (it.hostfile.clone(), it.is_machinefile));
    if let Some(with_hosts) = options.programs.iter().position(|it| !it.hosts.is_empty())
        && hostfile.is_none()
    {
        options.programs[0].hosts = options.programs[with_hosts].hosts.clone();
    }
    let obeys_file = dialect == Dialect::Intel && is_machinefile && !options.is_round_robin;
    let counts = match (dialect, is_machinefile, options.programs.len()) {
        (Dialect::Intel, false, 1) => Counts::Cores,
        (Dialect::Intel, false, _) => Counts::TurnsOrCores,
        _ => Counts::Turns,
    };
    for program in &mut options.programs {
        // A list of hosts replaces the file. It does not choose among the file's hosts.
        let file = program.hostfile.take().or_else(|| hostfile.clone());
        program.hostfile = file.filter(|_| program.hosts.is_empty());
        program.ranks_per_node = program.ranks_per_node.or(ranks_per_node).filter(|_| !obeys_file);
        program.counts = counts;
    }
}
