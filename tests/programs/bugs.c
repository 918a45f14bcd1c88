/* Three ranks with a bug to find: `bugs deadlock`, or `bugs crash`, which waits for the file `go`. */
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void deadlock(int rank) {
    int value = 0, answer;
    /* Each waits for the other. Their messages tell rank 2 that they are inside the call. */
    if (rank < 2)
        MPI_Sendrecv(&value, 1, MPI_INT, 2, 0, &answer, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int from = 0; from < 2; from++)
        MPI_Recv(&value, 1, MPI_INT, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    puts("both are stuck");
    fflush(stdout);
}

static void crash(int rank) {
    int value, *volatile target = rank == 1 ? NULL : &value;
    puts("ready");
    fflush(stdout);
    while (access("go", F_OK) != 0)
        usleep(10000);
    *target = 1;
    /* Inside the library, the others could notice the crash and abort before prun hears of it. */
    pause();
}

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (strcmp(argv[1], "deadlock") == 0)
        deadlock(rank);
    else
        crash(rank);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
