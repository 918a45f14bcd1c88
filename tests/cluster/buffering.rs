//! Lines that a rank printed before it died. Each library's own launcher is the reference.

use crate::support::*;

/// A library's own launcher, its Fortran compiler, and its file for mpi4py.
fn tools(library: Library) -> [String; 3] {
    let of_conda = |name: &str, launcher: &str, version: u32| {
        let prefix = peer(name);
        [
            format!("PATH={prefix}/bin:$PATH {launcher}"),
            format!(
                "OMPI_FC=gfortran MPICH_FC=gfortran {prefix}/bin/mpif90 -Wl,-rpath,{prefix}/lib"
            ),
            format!("{prefix}/lib/libmpi.so.{version}"),
        ]
    };
    match library {
        Library::OpenMpi4 => [
            "mpirun.openmpi --allow-run-as-root --mca odls_base_sigkill_timeout 0 --mca pml ob1",
            "mpif90.openmpi",
            "libmpi.so.40",
        ]
        .map(String::from),
        Library::OpenMpi5 => of_conda("openmpi5", "mpirun --allow-run-as-root --mca pml ob1", 40),
        Library::Mpich4 => {
            // mpi4py needs the name that MPICH has outside Debian.
            ok("ln -s $(gcc -print-file-name=libmpich.so.12) libmpi.so.12");
            ["mpiexec.mpich", "mpif90.mpich", "libmpi.so.12"].map(String::from)
        }
        Library::Mpich5 => of_conda("mpich5", "mpiexec", 12),
        // It has no headers and no compiler, and MPICH's ABI.
        _ => {
            let [launcher, _, file] = of_conda("intel", "mpiexec.hydra", 12);
            let flags = format!("-Wl,--no-as-needed,-rpath,{0}/lib -L{0}/lib", peer("intel"));
            let libraries = "-l:libmpifort.so.12 -l:libmpi.so.12";
            [launcher, format!("gfortran $(pkg-config --cflags mpich) {flags} {libraries}"), file]
        }
    }
}

fn delivers_what_its_own_launcher_does(library: Library) {
    cluster(|| {
        let [own, fortran, file] = tools(library);
        library.build("tests/programs/last_line.c");
        ok(format!("{fortran} {ROOT}/tests/programs/last_line.f90 -o fortran"));
        write("wrapper", "./last_line $1; exit");
        let python = format!("{ROOT}/target/mpi4py/bin/python3 {ROOT}/tests/programs/last_line.py");
        let (mut compared, mut delivered) = (0, 0);
        for (program, ways) in [
            ("./last_line", &["early", "abort", "crash"][..]),
            ("sh wrapper", &["quiet", "abort"]),
            ("./fortran", &["early", "abort"]),
            (&python, &["early", "abort"]),
        ] {
            for way in ways {
                let lines = |launcher: &str| {
                    sh(format!(
                        "ulimit -c 0; unset PYTHONUNBUFFERED; export MPI4PY_LIBMPI={file} LD_LIBRARY_PATH=$PWD
                        {launcher} -n 1 {program} {way} >log; grep ^line log"
                    ))
                };
                let expected = lines(&own);
                let ran = lines(if *way == "abort" { "prun -H n1" } else { "prun" });
                assert!(ran.stdout.starts_with(&expected.stdout), "{program} {way}:\n{ran}");
                compared += expected.stdout.lines().count();
                delivered += ran.stdout.lines().count();
            }
        }
        // All that were printed, but for the early line of C, which Hydra loses too.
        let is_open_mpi = matches!(library, Library::OpenMpi4 | Library::OpenMpi5);
        assert_eq!(delivered, if is_open_mpi { 14 } else { 13 });
        assert!(compared > 0, "the library's own launcher did not work");
        // A launcher whose job was killed may leave files.
        ok("rm -rf $TMPDIR/* /dev/shm/*");
    });
}

for_each_library!(
    open_mpi_4: OpenMpi4,
    conda_open_mpi_5: OpenMpi5,
    mpich_4: Mpich4,
    conda_mpich_5: Mpich5,
    conda_intel: Intel
    => { delivers_what_its_own_launcher_does }
);

#[test]
fn the_users_own_choice_of_buffering_wins() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/last_line.c");
        ok(
            "mkdir -p home/.openmpi; echo ess_base_stream_buffering=2 >home/.openmpi/mca-params.conf",
        );
        let python = "python3 -c 'import os; print(1); os._exit(139)'";
        for command in [
            "prun -n 1 --mca pmdl_base_flush_lines false ./last_line crash",
            "OMPI_MCA_ess_base_stream_buffering=2 prun -n 1 env ./last_line crash",
            "HOME=$PWD/home prun -n 1 env ./last_line crash",
            "stdbuf -o 64K prun -n 1 ./last_line crash",
            &format!("PYTHONUNBUFFERED= prun -n 1 {python}"),
        ] {
            assert_eq!(
                sh(format!("ulimit -c 0; {command}")).ended(139, &[]).stdout,
                "",
                "{command}"
            );
        }
    });
}

#[test]
fn a_program_that_cannot_have_a_preloaded_library_still_delivers_its_lines() {
    cluster(|| {
        Library::OpenMpi4.build("tests/programs/last_line.c");
        ok(format!(
            "mpicc.openmpi -fsanitize=address {ROOT}/tests/programs/last_line.c -o checked"
        ));
        for program in ["./checked", "-x LD_PRELOAD=libm.so.6 ./last_line"] {
            assert_eq!(
                sh(format!("prun -n 1 {program} abort")).ended(3, &[]).stdout,
                "line before MPI_Init\nline after MPI_Init\n"
            );
        }
    });
}
