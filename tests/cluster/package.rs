//! prun as it is installed.

use crate::support::*;

#[test]
fn the_debian_package_runs_a_job_over_ssh_with_the_c_runtime_alone() {
    cluster(|| {
        Library::OpenMpi4.build("examples/ring.c");
        // Other hosts have a /var/tmp of their own, so they get a copy.
        ok(
            "mount -t tmpfs tmpfs /var/tmp; mkdir -p other/{DEBIAN,usr/bin}; echo other >other/usr/bin/prun",
        );
        write(
            "other/DEBIAN/control",
            "Package: other\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: another prun\n",
        );
        let dpkg = "dpkg --root /var/tmp --log /dev/null --force-script-chrootless,depends";
        let ours = format!(
            "DPKG_DEB_COMPRESSOR_TYPE=none {ROOT}/packaging/deb $(dirname $(type -P prun)) ."
        );
        sh(format!("dpkg-deb -b other && {dpkg} -i other.deb $({ours})")).ended(0, &[]);
        assert_eq!(
            ok("/var/tmp/usr/bin/prun -H n1,n2 ./ring").stdout,
            "ring ok: ranks=2 nodes=2\n"
        );
        assert_eq!(
            sh("ldd /var/tmp/usr/bin/prun | grep -vE 'vdso|ld-linux|lib(c|m|gcc_s)[.]so'").stdout,
            ""
        );
        ok(
            "cd /var/tmp/usr/share; zgrep -q 'instant.-on' man/man1/prun.1.gz && ls man/man1/prun-{ctl,info}.1.gz zsh/*/_prun fish/*/prun-ctl.fish",
        );
        for (words, expected) in [
            ("prun --map-", "--map-by"),
            ("prun --map-by pa", "package"),
            ("prun-ctl dvm li", "list"),
        ] {
            let complete = format!(
                "COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); name=$COMP_WORDS
                source /var/tmp/usr/share/bash-completion/completions/$name.bash
                _${{name/-/__}} $name ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo $COMPREPLY"
            );
            assert_eq!(ok(complete).stdout.trim(), expected);
        }
        sh(format!("{dpkg} -r prun-launcher")).ended(0, &[]);
        assert_eq!(ok("cat /var/tmp/usr/bin/*").stdout, "other\n");
    });
}

/// The remote shell stands in for such nodes, with the words of glibc's loader and of dash.
#[test]
fn a_node_that_cannot_run_the_binary_is_explained() {
    cluster(|| {
        for (words, hint) in [
            (
                "prun: /lib/libc.so.6: version `GLIBC_2.34' not found (required by prun)",
                "C library is older",
            ),
            ("/bin/sh: 1: exec: prun: Exec format error", "kind of CPU"),
        ] {
            write("words", words);
            sh("prun -H n1 --mca plm_rsh_agent 'sh -c \"cat words >&2\"' true")
                .ended(125, &[words, hint]);
        }
    });
}

#[test]
fn every_framework_has_a_component() {
    cluster(|| {
        let names = "bfrops gds pcompress pdl pfexec pgpu pif pinstalldirs plog pmdl pnet preg prm psec psensor psquash pstat ptl";
        let listed = ok("prun-info --parsable | grep '^mca:.*:version:' | cut -d: -f2,3").stdout;
        for name in names.split(' ') {
            let prefix = format!("{name}:");
            let components =
                Vec::from_iter(listed.lines().filter_map(|it| it.strip_prefix(&prefix)));
            assert!(!components.is_empty(), "{name}");
            // A launch consults the framework, and knows the same components as the list.
            let refusal = sh(format!("prun -n 1 --map-by gpu --mca {name} nonsense true"))
                .ended(2, &components);
            let known = refusal.stderr.lines().last().unwrap();
            assert_eq!(known.split(", ").count(), components.len(), "{refusal}");
        }
    });
}
