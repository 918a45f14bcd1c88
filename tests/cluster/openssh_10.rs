//! OpenSSH 10. Its sshd refuses an address after failed logins, and its ssh has other messages.

use crate::support::*;

/// Starts sshd 10 on port 2222 of a host. It logs to the file `log`.
fn start_sshd(host: &str, options: &str) {
    let sshd = format!("{}/bin/sshd -f /run/testbed/sshd_config -p 2222", peer("openssh"));
    // This build needs /var/empty, which Debian lacks. Only this sshd sees the mount.
    let empty = "mount -t tmpfs -o mode=755 tmpfs /var; mkdir /var/empty";
    let command = format!("{empty}; {sshd} -E {WORK}/log -o LogLevel=VERBOSE {options}");
    ok(format!("ip netns exec {host} sh -c '{command}'"));
    until_listening(host, 2222);
    ok(format!("sed -i 's/^{host},/{host},[{host}]:2222,/' ~/.ssh/known_hosts"));
}

fn with_new_ssh(script: &str) -> String {
    format!("PATH={}/bin:$PATH; {script}", peer("openssh"))
}

/// How often sshd has been left without a login. It logs the end of each such connection.
fn failed_logins() -> usize {
    let log = ok("cat log").stdout;
    log.lines().filter(|line| line.starts_with("Connection") && line.contains("preauth")).count()
}

#[test]
fn conda_sshd_sees_no_failed_login_where_a_certificate_is_needed() {
    cluster(|| {
        ok(
            "ssh-keygen -q -t ed25519 -N '' -f ca; ssh-keygen -q -s ca -I me -n root ~/.ssh/id_ed25519.pub",
        );
        start_sshd("n1", &format!("-o TrustedUserCAKeys={WORK}/ca.pub -o AuthorizedKeysFile=none"));
        write("hosts", "n1 slots=1 port=2222\n");
        let launch = "prun --hostfile hosts true";
        ok(with_new_ssh(launch));
        ok(with_new_ssh(&format!(
            "ssh-agent sh -c 'ssh-add -q; mv ~/.ssh/id_ed25519-cert.pub cert.pub; {launch}'"
        )));
        write("/root/.ssh/config", format!("CertificateFile {WORK}/cert.pub\n"));
        ok(with_new_ssh(launch));
        assert_eq!(failed_logins(), 0, "{}", ok("cat log"));
    });
}

#[test]
fn conda_sshd_sees_no_failed_login_where_the_host_key_is_new() {
    cluster(|| {
        start_sshd("n1", "");
        write("/root/.ssh/config", "Port 2222\nStrictHostKeyChecking accept-new\n");
        ok(with_new_ssh("rm ~/.ssh/known_hosts; prun -H n1 true"));
        assert_eq!(failed_logins(), 0, "{}", ok("cat log"));
    });
}

#[test]
fn conda_sshd_sees_no_failed_login_that_prun_can_foresee_and_any_other_once() {
    cluster(|| {
        start_sshd("n1", "");
        // The system's ssh has a key of which no configuration file tells.
        ok(
            "mv ~/.ssh/id_ed25519 key; rm ~/.ssh/id_*; ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519",
        );
        write("ssh", format!("#!/bin/sh\nexec {}/bin/ssh -i {WORK}/key \"$@\"\n", peer("openssh")));
        ok("chmod +x ssh");
        for (option, variable) in [
            ("HostbasedAuthentication yes", ""),
            ("PreferredAuthentications hostbased,publickey", ""),
            ("GSSAPIAuthentication yes", "KRB5CCNAME=ticket"),
        ] {
            write("/root/.ssh/config", format!("Port 2222\n{option}\n"));
            ok(format!("PATH=$PWD:$PATH {variable} prun -H n1 true"));
            assert_eq!(failed_logins(), 0, "{option}");
        }
        write("/root/.ssh/config", "Port 2222\n");
        ok("for run in 1 2 3 4 5 6; do PATH=$PWD:$PATH prun -H n1 true || exit; done");
        assert_eq!(failed_logins(), 1, "{}", ok("cat log"));
    });
}

#[test]
fn conda_ssh_is_retried_when_a_jump_host_drops_it_but_not_when_that_denies_it() {
    cluster_with(&["-n", "6"], || {
        start_sshd("n2", "-o MaxStartups=1");
        write("/root/.ssh/config", "Host n? !n2\n ProxyJump n2:2222\n");
        let ran = sh(with_new_ssh("prun -H n1,n[3-6] hostname")).ended(0, &[]);
        assert_eq!(ran.sorted(), ["n1", "n3", "n4", "n5", "n6"]);
        ok("grep -qi 'drop connection.*maxstartups' log");

        ok(": >log; : >~/.ssh/authorized_keys");
        sh(with_new_ssh("prun -H n1 true"))
            .ended(125, &["cannot start a daemon on n1", "Permission denied"]);
    });
}
