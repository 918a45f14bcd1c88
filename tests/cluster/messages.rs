//! The words of prun's errors, with their statuses.

use crate::support::*;

#[test]
fn each_mistake_is_explained_once() {
    cluster(|| {
        write("hosts", "n1 slots=4\nn2 slots=4\nn3:2\n");
        write("broken", "n1\n# fine so far\nn2 slots=four\n");
        write("counted", "n1 4\n");
        let commands = [
            "prun",
            "prun -n 1 true :",
            "prun --tag-ouptut true",
            "prun –np 2 true",
            "prun -n 1 -genvlist ABSENT true",
            "prun -H n1 -n 1 echo a : b",
            "prun -xterm 0 true",
            "prun -genv A ./app",
            "prun -x ./app argument",
            "prun -n 1 echo a : b",
            "prun -ppm 2 true",
            "prun -f counted true",
            "prun -hosts ./hosts true",
            "prun -n x true",
            "prun 4 true",
            "prun -n 1 A=1 true",
            "prun --ntasks=2 true",
            "prun -N 2 -n 4 true",
            "prun -H hosts true",
            "prun -n 99999999999 true",
            "prun -n 70000 true",
            "prun --grace -1 true",
            "prun -x =1 true",
            "prun -n 2 --stdin 2 true",
            "prun --mca plm rsh,shh true",
            "PRUN_MCA_pfexec_linux_pty=maybe prun true",
            "prun --mca btl self --mca btl tcp true",
            "prun -n 1 --mca ras_base_launch_orted_on_hm 1 true",
            "prun --tune broken true",
            "prun --tune absent true",
            "prun --personality tourch true",
            "prun -n 12 -H n[1-2]:4 true",
            "prun -n 12 --hostfile hosts true",
            "prun -N 3 --hostfile hosts true",
            "prun --hostfile hosts -H n4 true",
            "prun --hostfile broken true",
            "prun --hostfile absent true",
            "prun --hostfile /dev/zero true",
            "prun -H 'n[1-9999999999]' true",
            "prun -H -oProxyCommand=x true",
            "prun -H n[1-3]:2 --wdir /absent true",
            "prun -H n[1-3]:2 $'no\\nprun: \\e[31msuch'",
            "prun -H n1 --mca plm_rsh_agent absent true",
            "prun -H n1 --mca plm_rsh_agent false true",
            "prun -H n1 echo a >/dev/full",
            "prun -bootstrap slurm -hosts n1 true",
            "prun --mca pgpu_base_root /absent --mca dialect hydra -bind-to gpu -n 1 true",
        ];
        insta::assert_snapshot!(
            commands.map(|command| format!("$ {command}\n{}\n", sh(command))).join("\n")
        );
    });
}

#[test]
fn ranks_that_fail_alike_share_a_message_after_their_own_words() {
    cluster(|| {
        let wait = "trap '' TERM; touch \\$PRUN_RANK; until [ -e 0 -a -e 1 -a -e 2 -a -e 3 ]; do sleep 0.01; done";
        let ran = sh(format!("prun --grace 99 -H n[1-2]:2 sh -c \"{wait}; echo why >&2; exit 3\""));
        assert_eq!(
            ran.stderr,
            "why\n".repeat(4) + "prun: error: ranks 0-3 on n[1-2] exited with status 3\n"
        );
    });
}
