//! What prun says about a rank that crashes, with and without `--stack-traces`.

use std::fs;

use nix::sys::signal::Signal::{SIGKILL, SIGTERM};

use crate::support::*;

const PRUN: &str = "prun --stack-traces";

fn build(flags: &str) {
    ok(format!("gcc -g {flags} {ROOT}/tests/programs/crashes.c -o crashes"));
}

/// The place of the line that has this comment, as in `crashes.c:19`.
fn place(file: &str, comment: &str) -> String {
    let source = fs::read_to_string(format!("{ROOT}/tests/programs/{file}")).unwrap();
    format!("{file}:{}", source.lines().position(|it| it.contains(comment)).unwrap() + 1)
}

/// The start of a stack whose innermost frame is the store in `crashes.c`.
fn store_of(who: &str) -> String {
    format!("  stack of {who}:\n    store at {}\n", place("crashes.c", "the store"))
}

/// Puts a script in front of the real `eu-stack`, and returns the setting for `PATH`.
fn before_eu_stack(script: &str) -> &'static str {
    ok("mkdir -p bin");
    write("bin/eu-stack", format!("#!/bin/sh\n{script}\nexec /usr/bin/eu-stack \"$@\"\n"));
    ok("chmod +x bin/eu-stack");
    "env PATH=$PWD/bin:$PATH"
}

#[test]
fn without_the_option_the_message_has_the_process_id_and_a_hint() {
    everywhere(|place| {
        let script = "[ $PRUN_RANK = 0 ] || { echo $$ $LD_PRELOAD; kill -SEGV $$; }";
        let ran = sh(format!("prun {place} sh -c '{script}'"));
        let details = format!("SIGSEGV\n  process id: {}  hint: --stack-traces shows", ran.stdout);
        ran.ended(139, &[&details]);
        sh(format!("prun {place} sh -c 'exit 134'"))
            .ended(134, &["when SIGABRT kills its program"]);
    });
}

#[test]
fn each_kind_of_crash_shows_its_function_file_and_line() {
    cluster(|| {
        build("");
        let store = store_of("rank 0 on n1");
        let abort = format!("    give_up at {}\n    main at", place("crashes.c", "the abort"));
        let recursion = format!("recurse at {} (repeated)", place("crashes.c", "the recursion"));
        for (how, status, frames) in [
            ("store", 139, &store),
            ("handled-once", 139, &store),
            ("thread", 139, &store),
            ("abort", 134, &abort),
            ("handled-abort", 134, &abort),
            ("overflow", 139, &recursion),
            ("handled-overflow", 139, &recursion),
            ("thread-overflow", 139, &recursion),
        ] {
            let ran =
                sh(format!("{PRUN} -H n1 ./crashes {how}")).ended(status, &["killed by", frames]);
            assert!(!ran.stderr.contains("prun_handle") && !ran.stderr.contains("hint"), "{ran}");
        }
        // An inlined function, and the other form of `signal`.
        build("-O2 -std=c11 -D_XOPEN_SOURCE=600");
        sh(format!("{PRUN} -H n1 ./crashes store")).ended(139, &[&store]);
        sh(format!("{PRUN} -H n1 ./crashes handled-abort")).ended(134, &["give_up at crashes.c:"]);
    });
}

#[test]
fn the_handlers_of_mpi_libraries_still_print_and_the_stack_follows() {
    cluster(|| {
        let abort = format!("    give_up at {}\n", place("crashes.c", "the abort"));
        write(
            "with_mpi.c",
            format!("#define WITH_MPI\n#include \"{ROOT}/tests/programs/crashes.c\""),
        );
        let of_open_mpi = "Process received signal";
        let open_mpi_5 = peer("openmpi5");
        for (compiler, words) in [
            ("mpicc.openmpi".into(), of_open_mpi),
            (
                format!("OMPI_CC=gcc {open_mpi_5}/bin/mpicc -Wl,-rpath,{open_mpi_5}/lib"),
                of_open_mpi,
            ),
            ("mpicc.mpich".into(), "Caught signal 11"),
        ] {
            ok(format!("{compiler} -g with_mpi.c -o crashes"));
            let job = format!("{PRUN} -H n1,n2 ./crashes");
            sh(format!("{job} store")).ended(139, &[words, &store_of("rank 1 on n2")]);
            sh(format!("{job} abort")).ended(134, &[&abort]);
            sh(format!("{job} overflow")).ended(139, &["(repeated)"]);
        }
    });
}

#[test]
fn fortran_and_python_show_their_own_lines() {
    cluster(|| {
        ok(format!("gfortran -g {ROOT}/tests/programs/crashes.f90 -o crashes"));
        let store = format!("on head:\n    store at {}\n", place("crashes.f90", "the store"));
        let recursion = format!("descend at {} (repeated)", place("crashes.f90", "the recursion"));
        // gdb sometimes takes over here. It puts the program's name before a contained procedure.
        for path in ["", before_eu_stack("exit 1")] {
            let stderr = sh(format!("{path} {PRUN} -n 1 ./crashes")).ended(139, &[]).stderr;
            assert!(stderr.replace("crashes::", "").contains(&store), "{stderr}");
            sh(format!("{path} {PRUN} -n 1 ./crashes overflow")).ended(139, &[&recursion]);
        }

        let start = "import ctypes, threading\ndef load(): ctypes.string_at(8)\n";
        write("main.py", format!("{start}load()"));
        write("thread.py", format!("{start}threading.Thread(target=load).start()"));
        let python = format!("{PRUN} -n 1 {ROOT}/target/py-spy/bin/python3");
        sh(format!("{python} main.py"))
            .ended(139, &["load at main.py:2\n    <module> at main.py:3"]);
        sh(format!("{python} -X faulthandler thread.py"))
            .ended(139, &["Fatal Python error", "    load at thread.py:2\n"]);
        sh(format!("{PRUN} -n 1 python3 main.py")).ended(
            139,
            &["ffi_call", "no Python stack of rank 0 on head: py-spy is not installed"],
        );
    });
}

#[test]
fn gdb_takes_over_when_eu_stack_misreads_a_stack() {
    cluster(|| {
        build("");
        // The real one does this for some of the addresses at which a library can be mapped.
        let path = before_eu_stack("echo '#0  0x00007fb42a51a230 _dlerror_run'; exit");
        sh(format!("{path} {PRUN} -n 1 ./crashes store"))
            .ended(139, &[&store_of("rank 0 on head")]);
    });
}

#[test]
fn a_program_behind_a_wrapper_is_found_and_its_core_file_is_written() {
    cluster(|| {
        build("");
        let store = store_of("rank 0 on head");
        sh(format!("{PRUN} -n 1 timeout 999 ./crashes store")).ended(139, &[&store]);
        sh(format!("{PRUN} -n 1 unshare --pid --fork sh -c './crashes thread; exit $?'"))
            .ended(139, &[&store]);
        let ran = sh(format!("{PRUN} -n 1 sh -c './crashes store & echo $!; wait $!'"));
        let details = format!("status 139\n  process id: {}{store}", ran.stdout);
        ran.ended(139, &[&details]);

        // Elsewhere the system passes core files to a program, or puts them in a directory of its own.
        if fs::read_to_string("/proc/sys/kernel/core_pattern").unwrap().starts_with("core") {
            sh(format!("ulimit -c unlimited; {PRUN} -n 1 ./crashes thread")).ended(139, &[&store]);
            let core = sh("gdb -nx -batch -ex 'p $_siginfo.si_code' ./crashes core*").stdout;
            assert!(core.contains("#0  store (") && core.contains("$1 = 1\n"), "{core}");
        }
    });
}

#[test]
fn signals_that_are_survived_and_other_tracers_are_not_minded() {
    cluster(|| {
        build("");
        assert_eq!(ok(format!("{PRUN} -n 1 ./crashes survive")).stdout, "survived\n");
        let ran = sh(format!("{PRUN} -n 1 ./crashes survive 3")).ended(3, &[]);
        assert_eq!(ran.stderr, "prun: error: rank 0 on head exited with status 3\n");
        ok(format!("{PRUN} -n 1 sh -c './crashes store; true' 2>/dev/null"));

        sh(format!("{PRUN} -n 1 strace -o calls ./crashes store"))
            .ended(139, &["killed by SIGSEGV"]);
        ok("grep -q 'killed by SIGSEGV' calls");
        let debugged = sh(format!("{PRUN} -n 1 gdb -nx -batch -ex 'run store' ./crashes"));
        assert!(debugged.stdout.contains("store (unused=0x0) at "), "{debugged}");
        sh(format!("{PRUN} -n 1 valgrind -q ./crashes store")).ended(139, &["store (crashes.c:"]);
        build("-fsanitize=address");
        sh(format!("{PRUN} -n 1 ./crashes thread")).ended(1, &["AddressSanitizer: SEGV"]);
    });
}

#[test]
fn other_threads_do_not_run_on_while_the_stack_is_taken() {
    cluster(|| {
        build("");
        let path = before_eu_stack("touch tracing");
        sh(format!("{path} {PRUN} -n 1 ./crashes outrun"))
            .ended(139, &[&store_of("rank 0 on head")]);
    });
}

#[test]
fn stacks_of_64_ranks_are_taken_side_by_side_and_shown_once() {
    cluster(|| {
        build("");
        // No debugger goes on until eight have started and all ranks are there. They skip the C
        // library's debug information, which is slow to read.
        let path = before_eu_stack(
            "touch started/$$; until [ $(ls started | wc -l) -ge 8 -a -e go ]; do sleep 0.1; done
             set -- --debuginfo-path=/absent \"$@\"",
        );
        ok("mkdir started");
        let job = Running::start(format!("{path} {PRUN} -n 64 ./crashes store"));
        until("[ $(grep -c \"$TMPDIR.*/crashes$\" /proc/net/unix) = 65 ]");
        ok("touch go");
        let ran = job.wait().ended(139, &[&store_of("ranks 0-63 on head"), " (rank 3), ...\n"]);
        assert_eq!(ran.stderr.matches("stack of").count(), 1, "{ran}");

        ok("rm started/*");
        let job = Running::start(format!("{path} prun -n 64 sleep 999"));
        until("[ $(pgrep -cf -r S '^sleep 999') = 64 ]");
        let stacks = ok("prun-ctl stacks").stdout;
        assert!(stacks.starts_with("stack of ranks 0-63 on head:\n"), "{stacks}");
        job.signal(SIGTERM);
        job.wait();
    });
}

#[test]
fn what_prevents_a_stack_is_named_with_its_cure() {
    cluster(|| {
        build("");
        let job = format!("{PRUN} -n 1 ./crashes thread");
        ok("mkdir bin; ln -s $(type -P prun) bin");
        let cure = "neither eu-stack nor gdb is installed; install elfutils or gdb\n";
        sh(format!("PATH=$PWD/bin {job}")).ended(
            139,
            &[
                &format!("a rank crashes: {cure}  on: head"),
                &format!("no stack of rank 0 on head: {cure}"),
            ],
        );
        ok("ln -s $(type -P gdb) bin");
        sh(format!("PATH=$PWD/bin {job}")).ended(139, &[&store_of("rank 0 on head")]);

        ok(format!("gcc {ROOT}/tests/programs/no_ptrace.c -o no_ptrace"));
        sh(format!("./no_ptrace {job}")).ended(139, &["seccomp", "--cap-add SYS_PTRACE"]);
        sh(format!("mkdir tmp; mount -t tmpfs -o noexec none tmp; TMPDIR=$PWD/tmp {job}"))
            .ended(139, &["mounted with noexec; set TMPDIR"]);
        build("-static");
        sh(&job).ended(139, &["process id: ", "may be linked statically"]);
    });
}

#[test]
fn a_rank_that_waits_for_its_stack_does_not_survive_prun() {
    cluster(|| {
        build("");
        let path = before_eu_stack("touch tracing; exec sleep 999");
        for signal in [SIGKILL, SIGTERM] {
            let job = Running::start(format!("{path} {PRUN} --grace 0 -n 2 ./crashes thread"));
            until("rm tracing");
            job.signal(signal);
            job.wait();
            assert_nothing_is_left();
            ok("rm -f tracing");
        }
    });
}

#[test]
fn each_try_of_a_restarted_job_shows_its_stack() {
    cluster(|| {
        build("");
        let ran = sh(format!("{PRUN} --max-restarts 1 -H n1 ./crashes store")).ended(139, &[]);
        assert_eq!(ran.stderr.matches(&store_of("rank 0 on n1")).count(), 2, "{ran}");
    });
}
