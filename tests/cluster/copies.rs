//! Hosts on which a copied prun cannot run. Each is an image, and bubblewrap is the remote shell.

use crate::support::*;

const LAUNCH: &str = "prun --mca plm_rsh_agent 'sh login' -H n1 --wdir / echo ran";

/// `prefix` goes before the host's shell.
fn log_in_with(prefix: &str) {
    write("login", format!("shift; exec {prefix} \"$@\""));
}

#[test]
fn each_cause_is_named() {
    cluster_with(&["-n", "1"], || {
        let enter = "bwrap --bind image / --dev /dev --proc /proc --unshare-uts --hostname n1";
        ok(format!("'{ROOT}/tests/make-image' image"));
        log_in_with(enter);
        sh(LAUNCH)
            .ended(125, &["there is no glibc: /lib", "is missing", "hint: use a static build"]);
        log_in_with(&format!("linux32 {enter}"));
        sh(LAUNCH).ended(125, &["prun is built for", "but the CPU is", "launcher's kind of CPU"]);

        log_in_with(enter);
        ok("cp -L --parents $(ldd $(which prun) | grep -oP '^\\s\\K/\\S+') image");
        sh(LAUNCH).ended(125, &["cannot open shared object file", "hint: use a static build"]);
        ok("cp -L --parents $(ldd $(which prun) | grep -oP '=> \\K\\S+') image");
        assert_eq!(ok(LAUNCH).stdout, "ran\n");

        // This C library has only the first version of its symbols.
        write("versions", "GLIBC_2.2.5 { *; };");
        ok(
            "echo 'int old;' | gcc -shared -nostdlib -xc - -Wl,--version-script=versions -o $(find image -name libc.so.6)",
        );
        sh(LAUNCH).ended(125, &["version `GLIBC_", "C library is older"]);

        ok("rm -r image/var/tmp/.prun-0; touch image/root/.prun-0
            for place in tmp var/tmp; do mount -t tmpfs -o noexec tmpfs image/$place; done");
        let causes = "/var/tmp: mounted noexec; /tmp: mounted noexec; /root: cannot make a private";
        sh(LAUNCH).ended(125, &[causes, "hint: install prun there"]);
    });
}
