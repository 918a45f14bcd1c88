//! Reaching hosts. `--mca plm ssh` keeps the system's ssh from coming to the rescue.

use nix::sys::signal::Signal::SIGKILL;

use crate::support::*;

const BUILT_IN: &str = "prun --mca plm ssh -H n1 hostname";

#[track_caller]
fn reaches_n1(script: impl AsRef<str>) {
    assert_eq!(ok(script).stdout, "n1\n");
}

fn configure(text: &str) {
    write("/root/.ssh/config", text);
}

/// Starts one more sshd on n1.
fn start_sshd(port: u16, options: &str) {
    ok(format!("ssh n1 /usr/sbin/sshd -f /run/testbed/sshd_config -p {port} {options}"));
    until_listening("n1", port);
}

#[test]
fn keys_of_each_type_work_from_files_and_from_the_agent() {
    cluster(|| {
        ok("rm ~/.ssh/id_*");
        sh(BUILT_IN).ended(125, &["no key was accepted for root"]);
        sh("prun -H n1 true").ended(125, &["n1: Permission denied"]);
        for kind in ["rsa", "ecdsa", "ed25519"] {
            ok(format!(
                "ssh-keygen -q -t {kind} -N '' -f ~/.ssh/id_{kind}; mv ~/.ssh/id_{kind}.pub ~/.ssh/authorized_keys"
            ));
            reaches_n1(BUILT_IN);
            reaches_n1(format!(
                "mv ~/.ssh/id_{kind} key; ssh-agent sh -c 'ssh-add -q key; {BUILT_IN}'"
            ));
        }
        configure("IdentitiesOnly yes\n");
        sh(format!("ssh-agent sh -c 'ssh-add -q key; {BUILT_IN}'"))
            .ended(125, &["no key was accepted"]);
    });
}

#[test]
fn ssh_config_gives_name_port_user_key_and_algorithms() {
    cluster(|| {
        start_sshd(2222, "-o Ciphers=aes128-ctr");
        ok(
            "mv ~/.ssh/id_ed25519 ~/.ssh/key-for-root; sed -i 's/^n1,[^ ]*/[n1]:2222/' ~/.ssh/known_hosts",
        );
        let text =
            "Host box\n HostName n1\n Port 2222\n User root\n IdentityFile ~/.ssh/key-for-%r\n";
        configure(text);
        reaches_n1("prun --mca plm ssh -H box hostname");
        configure(&format!("{text} Ciphers -aes128*\n"));
        sh("prun --mca plm ssh -H box true").ended(125, &["cannot start a daemon on box"]);
        configure("IdentityFile ~/.ssh/key-for-%r\n");
        write("hosts", "n1 slots=1 port=2222\n");
        reaches_n1("prun --mca plm ssh --hostfile hosts hostname");
        reaches_n1("prun --mca plm rsh --hostfile hosts hostname");
        reaches_n1("prun --mca plm ssh --mca plm_ssh_args '-p 2222' -H n1 hostname");
    });
}

#[test]
fn host_keys_are_checked_as_openssh_checks_them() {
    cluster(|| {
        let key = ok("cut -d' ' -f1,2 /run/testbed/host_key.pub").stdout;
        let other = ok("cut -d' ' -f1,2 ~/.ssh/id_ed25519.pub").stdout;
        for (known, refusal) in [
            (format!("garbage\nn? {key}"), None),
            (format!("n1 {other}N1 {key}"), None),
            (format!("n*,!n1 {key}"), Some("in no known_hosts file")),
            (format!("#\nn1 {other}"), Some("differs from the one at /root/.ssh/known_hosts:2")),
            (format!("n1 {key}@revoked * {key}"), Some("is revoked")),
        ] {
            write("/root/.ssh/known_hosts", &known);
            assert_eq!(
                sh("ssh -o BatchMode=yes -o UpdateHostKeys=no n1 true").status == 0,
                refusal.is_none(),
                "{known}"
            );
            match refusal {
                None => reaches_n1(BUILT_IN),
                Some(words) => {
                    sh(BUILT_IN).ended(125, &[words]);
                    sh("prun -H n1 true").ended(125, &["cannot start a daemon on n1"]);
                }
            }
        }
        write("/root/.ssh/known_hosts", format!("n1 {key}"));
        reaches_n1(format!("ssh-keygen -H &>/dev/null; {BUILT_IN}"));
    });
}

#[test]
fn a_host_with_several_keys_is_asked_for_the_known_one() {
    cluster(|| {
        ok("ssh-keygen -q -t rsa -N '' -f rsa");
        start_sshd(2222, &format!("-h {WORK}/rsa"));
        configure("Port 2222\n");
        reaches_n1(format!("echo \"[n1]:2222 $(cat rsa.pub)\" >~/.ssh/known_hosts; {BUILT_IN}"));
    });
}

#[test]
fn a_new_host_key_is_accepted_only_where_ssh_config_says_so() {
    cluster(|| {
        ok("rm ~/.ssh/known_hosts");
        sh("prun -H n1 true").ended(125, &["Host key verification failed"]);
        configure("StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n");
        reaches_n1(BUILT_IN);
        configure("StrictHostKeyChecking accept-new\n");
        reaches_n1("prun -H n1 hostname");
        reaches_n1(BUILT_IN);
    });
}

#[test]
fn the_systems_ssh_takes_over_for_a_proxy_or_a_certificate() {
    cluster(|| {
        configure("Host n1\n ProxyJump n2\n");
        sh(BUILT_IN).ended(125, &["proxyjump"]);
        assert_eq!(ok("prun -H n1 sh -c 'echo ${SSH_CLIENT%% *}'").stdout, "10.77.0.2\n");
        configure("");
        ok("ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -I me -n root ~/.ssh/id_ed25519.pub
            echo \"cert-authority $(cat ca.pub)\" >~/.ssh/authorized_keys");
        reaches_n1("prun -H n1 hostname");
    });
}

#[test]
fn an_agent_gets_its_options_the_host_and_a_shell() {
    cluster(|| {
        write(
            "agent",
            "#!/bin/sh\necho \"$@\" >called; shift; printf 'no newline'; echo noise >&2; exec ssh \"$@\"\n",
        );
        reaches_n1(
            "chmod +x agent; prun -H n1 --mca plm_rsh_agent \"absent : ./agent 'a b'\" hostname",
        );
        assert_eq!(ok("cat called").stdout, "a b n1 /bin/sh\n");
        reaches_n1("prun -H n1 --mca plm_rsh_agent absent:ssh hostname");
    });
}

#[test]
fn a_refused_connection_is_retried_until_the_time_is_up() {
    cluster(|| {
        for (plm, port) in [("ssh", 2222), ("rsh", 2223)] {
            write("hosts", format!("n1 slots=1 port={port}\n"));
            ok(format!("sed -i 's/^n1,/n1,[n1]:{port},/' ~/.ssh/known_hosts"));
            let launch = format!("prun --mca plm {plm} --hostfile hosts");
            sh(format!("{launch} --launch-timeout 2 true"))
                .ended(125, &["n1 did not answer within 2 s", "Connection refused"]);

            let mut job = Running::start(format!("{launch} hostname"));
            job.stderr.expect("Connection refused");
            start_sshd(port, "");
            assert_eq!(job.wait().ended(0, &["will try for up to 60 s"]).stdout, "n1\n");
        }
    });
}

#[test]
fn a_name_that_resolves_late_is_waited_for_and_the_user_is_told() {
    cluster(|| {
        for plm in ["ssh", "rsh"] {
            ok(format!("sed -i 's/^n1,/n1,late-{plm},/' ~/.ssh/known_hosts"));
            let mut job = Running::start(format!("prun --mca plm {plm} -H late-{plm} hostname"));
            job.stderr.expect(&format!("on: late-{plm}\n"));
            ok(format!("echo 10.77.0.1 late-{plm} >>/etc/hosts"));
            let ran = job.wait().ended(0, &["will try for up to 60 s", "resolve"]);
            assert_eq!((ran.stdout.as_str(), ran.stderr.lines().count()), ("n1\n", 2), "{ran}");
        }
        sh("prun -H x[1-3] --launch-timeout 2 true")
            .ended(125, &["x[1-3] did not answer within 2 s", "check the spelling"]);
    });
}

#[test]
fn in_a_terminal_a_misspelt_name_does_not_cost_the_launch_timeout() {
    cluster(|| {
        let ran = sh("script -qec 'prun -H n1,typo true' /dev/null").ended(125, &[]);
        for words in ["try for up to 3 s", "cannot start a daemon on typo", "check the spelling"] {
            assert!(ran.stdout.contains(words), "{ran}");
        }
    });
}

#[test]
fn start_up_files_may_print_anything_and_read_input() {
    cluster(|| {
        for (port, start_up) in [
            (2222, "head -c 65530 /dev/zero"),
            (2223, "read answer"),
            (2224, "dd bs=4096 count=1 of=/dev/null"),
        ] {
            write(&format!("login{port}"), format!("{start_up}\nexec $SSH_ORIGINAL_COMMAND\n"));
            start_sshd(port, &format!("\"'-oForceCommand=sh {WORK}/login{port}'\""));
            configure(&format!("Port {port}\nHostKeyAlias n1\n"));
            reaches_n1(BUILT_IN);
            reaches_n1("prun --mca plm rsh -H n1 hostname");
            configure("");
        }
    });
}

#[test]
fn hosts_that_do_not_answer_are_named() {
    cluster(|| {
        // They accept connections, and say nothing.
        ok("pkill -STOP -f 'sshd-n[23].log .listener'");
        for plm in ["ssh", "rsh"] {
            let ran =
                sh(format!("prun --mca plm {plm} -H head,n[2-3] --launch-timeout 1 echo started"));
            assert_eq!(ran.ended(125, &["n[2-3] did not answer within 1 s"]).stdout, "");
        }
    });
}

/// Where the daemon on n2 runs from, for a prun that only the head has.
fn copy_on_n2(options: &str) -> String {
    ok(format!("/var/tmp/prun {options} -H n2 sh -c 'readlink /proc/$PPID/exe'"))
        .stdout
        .trim()
        .to_owned()
}

fn install_on_head_only() {
    ok("cp $(which prun) .; mount -t tmpfs tmpfs /var/tmp; mv prun /var/tmp");
}

#[test]
fn prun_copies_itself_once_to_a_host_that_lacks_it() {
    cluster(|| {
        assert_eq!(
            ok("prun -H n2 sh -c 'readlink /proc/$PPID/exe'").stdout,
            ok("realpath $(which prun)").stdout
        );
        install_on_head_only();
        let copy = copy_on_n2("");
        let inode = || ok(format!("ssh n2 stat -c %i {copy}")).stdout;
        let first = inode();
        assert_eq!((copy_on_n2("--mca plm rsh"), inode()), (copy.clone(), first));
        assert_eq!(
            ok("for run in 1 2 3; do /var/tmp/prun -H n1,n3 echo & done; wait").stdout.len(),
            6
        );
    });
}

#[test]
fn a_full_disk_sends_the_copy_to_the_next_place() {
    cluster(|| {
        install_on_head_only();
        let small = "mount -t tmpfs -o size=64k tmpfs";
        ok(format!("ssh n2 '{small} /var/tmp; mount -t tmpfs tmpfs /tmp'"));
        for options in ["", "--mca plm rsh"] {
            assert!(copy_on_n2(options).starts_with("/tmp/.prun-0/"));
            assert_eq!(ok("ssh n2 'find /var/tmp -type f; rm -r /tmp/.prun-0'").stdout, "");
        }
        ok(format!("ssh n2 '{small} /tmp; mount --rbind ~ ~; mount -o remount,bind,ro ~'"));
        sh("/var/tmp/prun -H n2 true").ended(125, &["/var/tmp: No space left on device"]);
    });
}

#[test]
fn a_launcher_that_is_killed_during_the_copy_leaves_no_part_of_it() {
    cluster(|| {
        install_on_head_only();
        // The node's `mktemp` makes the file, and returns only when the launcher has gone.
        let wait = format!("touch {WORK}/made; until [ -e {WORK}/killed ]; do sleep 0.01; done");
        write("mktemp", format!("#!/bin/sh\n/bin/mktemp \"$@\"; {wait}\n"));
        write("agent", format!("#!/bin/sh\nexec ssh $1 PATH={WORK}:/usr/bin $2\n"));
        ok("chmod +x mktemp agent");
        let job = Running::start("/var/tmp/prun -H n2 --mca plm_rsh_agent ./agent true");
        until("[ -e made ]");
        job.signal(SIGKILL);
        job.wait();
        until("! pgrep -f '^sshd: root@notty'");
        write("killed", "");
        assert_nothing_is_left();
        assert_eq!(ok("ssh n2 find /var/tmp -type f").stdout, "");
    });
}

#[test]
fn a_copy_is_used_only_if_its_owner_mode_and_hash_are_right() {
    cluster(|| {
        install_on_head_only();
        // Another program at the launcher's own path is not taken for it.
        ok("ssh n2 cp /bin/false /var/tmp/prun");
        let copy = copy_on_n2("");
        for spoil in ["cp /bin/false", "chmod 777", "chown nobody"] {
            ok(format!("ssh n2 {spoil} {copy}"));
            assert_eq!(copy_on_n2(""), copy);
            assert_eq!(
                ok(format!("ssh n2 \"stat -c '%U %a' {copy}; cmp {copy} -\" </var/tmp/prun"))
                    .stdout,
                "root 700\n"
            );
        }
        // With a stranger's directory, a noexec mount and a read-only one there is no place left.
        ok(
            "ssh n2 'chown nobody /var/tmp/.prun-0; mount -t tmpfs -o noexec tmpfs /tmp; mount --rbind ~ ~; mount -o remount,bind,ro ~'",
        );
        sh("/var/tmp/prun -H n2 true").ended(125, &["can hold a private, executable copy"]);
    });
}

#[test]
fn the_built_in_client_gets_in_nowhere_that_openssh_refuses() {
    cluster(|| {
        ok(
            "ssh-keygen -q -t rsa -b 1024 -N '' -f weak; echo \"[n1]:2222 $(cat weak.pub)\" >>~/.ssh/known_hosts",
        );
        start_sshd(2222, &format!("-h {WORK}/weak"));
        let lax = "StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n";
        for (text, mode) in [
            (lax, 666),
            (&format!("Match host N1\n StrictHostKeyChecking yes\nMatch all\n{lax}"), 600),
            ("Port 2222\nRequiredRSASize 3072\n", 600),
            ("StrictHostKeyChecking accept-new\nUserKnownHostsFile none\n", 600),
            ("ProxyCommand false\n", 600),
            ("PubkeyAcceptedAlgorithms -ssh-ed25519\n", 600),
        ] {
            configure(text);
            sh(format!("chmod {mode} ~/.ssh/config; ssh -o BatchMode=yes n1 true")).ended(255, &[]);
            sh(BUILT_IN).ended(125, &[]);
        }
        sh("rm ~/.ssh/config; ulimit -n 20; prun -H n[1-3] true")
            .ended(2, &["links to 3 hosts need"]);
    });
}
