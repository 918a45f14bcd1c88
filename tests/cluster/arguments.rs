//! From the command line to the ranks' arguments.

use crate::support::*;

#[test]
fn arguments_arrive_byte_for_byte() {
    everywhere(|place| {
        let ran = ok(format!(
            "prun {place} -n 1 printf '<%s>' -- --mca a b '' 'x  y' '$HOME' '*' \"'\" $'a\\nb'"
        ));
        assert_eq!(ran.stdout, "<--><--mca><a><b><><x  y><$HOME><*><'><a\nb>");
    });
}

#[test]
fn a_colon_joins_programs_unless_the_options_ended_with_two_dashes() {
    everywhere(|place| {
        let ran = ok(format!(
            "prun {place} -n 1 printenv PRUN_RANK : -n 1 sh -c 'echo second $PRUN_RANK/$PRUN_SIZE'"
        ));
        assert_eq!(ran.sorted(), ["0", "second 1/2"]);
        assert_eq!(ok(format!("prun {place} -n 1 -- echo a : b")).stdout, "a : b\n");
    });
}

#[test]
fn arguments_paths_and_values_need_not_be_utf8() {
    everywhere(|place| {
        let script = format!(
            r#"x=$'\xff'; mkdir -p d$x; cp /bin/sh d$x/p$x
               A=$x prun {place} -n 1 --wdir d$x -x B=$x --mca c $x ./p$x -c 'echo $0 $A $B $OMPI_MCA_c ${{PWD##*/}}' $x | tr $x X"#
        );
        assert_eq!(ok(script).stdout, "X X X X dX\n");
    });
}

#[test]
fn a_program_is_found_on_the_ranks_path_or_in_its_directory() {
    everywhere(|place| {
        ok("mkdir -p bin; cp /bin/echo bin/say");
        assert_eq!(ok(format!("prun {place} -x PATH={WORK}/bin say a")).stdout, "a\na\n");
        assert_eq!(ok(format!("prun {place} --wdir bin say a")).stdout, "a\na\n");
    });
}

#[test]
fn version_succeeds() {
    cluster(|| {
        assert_eq!(ok("prun --version").stdout, format!("prun {}\n", env!("CARGO_PKG_VERSION")));
        ok("prun --allow-run-as-root -np 1 true");
    });
}
