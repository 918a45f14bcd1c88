//! Host lists, and which names are one node.

use crate::support::*;

/// The host of each rank, in order.
fn placed(arguments: &str) -> String {
    let show = "sh -c 'echo $PRUN_RANK $(hostname)'";
    let ran = ok(format!("prun {}", arguments.replace("APP", show)));
    ran.sorted().iter().map(|line| &line[2..]).collect::<Vec<_>>().join(" ")
}

#[test]
fn ranks_fill_the_slots_in_order() {
    cluster(|| {
        assert_eq!(placed("-H n2:2,head,n1,n2 APP"), "n2 n2 n2 head n1");
        assert_eq!(placed("-H n[1-3]:2 -n 3 APP"), "n1 n1 n2");
        assert_eq!(placed("-H n[1-3]:2 -N 1 APP"), "n1 n2 n3");
        assert_eq!(placed("-H n1,n2 -n 5 --oversubscribe APP"), "n1 n1 n1 n2 n2");
        assert_eq!(placed("-H n3 APP : -H n1:2 APP"), "n3 n1 n1");
    });
}

#[test]
fn hostfiles_of_both_grammars_work_however_they_were_saved() {
    cluster(|| {
        for text in [
            "n1 slots=2\nn2 slots=1\n",
            "n1:2\nn2:1\n",
            "\u{feff}# two\r\n\r\nn1\tslots=2 # here\r\nroot@n2:1",
        ] {
            write("hosts", text);
            assert_eq!(placed("--hostfile hosts APP"), "n1 n1 n2");
        }
        assert_eq!(placed("--hostfile hosts -H n2,n1 APP"), "n2 n1");
        assert_eq!(placed("--hostfile hosts -n 1 APP : --hostfile hosts APP"), "n1 n1 n2");
        write("hosts", "n1\n");
        assert_eq!(
            ok("prun --hostfile hosts echo").stdout,
            ok("prun echo").stdout,
            "a bare name has a slot for each core"
        );
    });
}

#[test]
fn aliases_and_addresses_of_one_node_are_one_node_with_one_daemon() {
    cluster(|| {
        write("/root/.ssh/config", "Host alias\n HostName n1\n");
        let ran = ok(
            "prun -H n1,head,10.77.0.1,alias,127.0.0.1,10.77.0.254,n2 sh -c 'echo $(hostname) $PRUN_LOCAL_SIZE $PRUN_NODE_ID $PPID'",
        );
        let mut nodes = ran.sorted();
        nodes.dedup();
        let without_daemon: Vec<_> =
            nodes.iter().map(|line| line.rsplit_once(' ').unwrap().0).collect();
        assert_eq!(without_daemon, ["head 3 1", "n1 3 0", "n2 1 2"]);
    });
}

#[test]
fn names_are_never_cut_at_a_dot() {
    cluster(|| {
        write("/root/.ssh/config", "Host head.a\n HostName n1\nHost head.b\n HostName n2\n");
        assert_eq!(placed("-H head.a,head.b,head APP"), "n1 n2 head");
    });
}

#[test]
fn hydras_variables_name_a_hostfile_where_no_option_does() {
    cluster(|| {
        write("hosts", "n1\nn2\n");
        write("other", "n3\n");
        for name in ["HYDRA_HOST_FILE", "I_MPI_HYDRA_HOST_FILE"] {
            assert_eq!(ok(format!("{name}=hosts prun -n 3 hostname")).sorted(), ["n1", "n1", "n2"]);
            for option in ["-H n3", "--default-hostfile other", "--map-by seq:file=other"] {
                assert_eq!(ok(format!("{name}=hosts prun -n 1 {option} hostname")).stdout, "n3\n");
            }
        }
    });
}

#[test]
fn ipv6_works() {
    cluster(|| {
        ok("ip addr add fd77::fe/64 dev br0 nodad; ip -n n1 addr add fd77::1/64 dev eth0 nodad
            sed -i 's/^n1,/fd77::1,n1,/' ~/.ssh/known_hosts");
        assert_eq!(placed("--mca plm ssh -H '[fd77::1]:2,::1,fd77::1' APP"), "n1 n1 n1 head");
    });
}

#[test]
fn an_ordinary_user_needs_no_privilege() {
    cluster(|| {
        Library::OpenMpi4.build("examples/ring.c");
        ok(format!(
            "mkdir me; cp -r ~/.ssh $(which prun) me; sed -i 's/^n1,[^ ]*/[n1]:2222/' me/.ssh/known_hosts; chown -R 4711 me
            echo 'me:*:4711:4711::{WORK}/me:/bin/sh' | cat /etc/passwd - >passwd; mount --bind passwd /etc/passwd
            ip netns exec n1 /usr/sbin/sshd -f /run/testbed/sshd_config -p 2222"
        ));
        write("hosts", "head slots=2\nn1 slots=2 port=2222");
        let launch =
            "HOME=me setpriv --reuid 4711 --regid 4711 --clear-groups me/prun --hostfile hosts";
        assert_eq!(ok(format!("{launch} id -un")).stdout, "me\n".repeat(4));
        assert_eq!(
            ok(format!("{launch} --mca btl tcp,self ./ring")).stdout,
            "ring ok: ranks=4 nodes=2\n"
        );
    });
}

#[test]
fn a_container_with_an_odd_name_no_network_and_no_ssh_needs_no_flag() {
    cluster(|| {
        Library::OpenMpi4.build("examples/ring.c");
        let container = "unshare --net --uts --pid --fork --mount-proc sh -c";
        let launch =
            "echo 9_box >/proc/sys/kernel/hostname; exec env PATH=/none $(which prun) -n 2";
        assert_eq!(ok(format!("{container} '{launch} /bin/hostname'")).stdout, "9_box\n9_box\n");
        let ran = sh(format!("{container} 'ip link set lo up; {launch} ./ring'")).ended(0, &[]);
        assert_eq!(ran.stdout, "ring ok: ranks=2 nodes=1\n");
    });
}
