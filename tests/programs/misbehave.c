/* An MPI program whose last rank does what its arguments say, while the others wait for it.
 *
 *   abort CODE    calls MPI_Abort
 *   leave CODE    exits without MPI_Finalize
 *   after CODE    exits after MPI_Finalize; the others go on to run the command in argv[3]
 *   hang          waits for ever, once it has said "ready"
 *   appnum        behaves; every rank prints its program's number
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, found, *appnum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Barrier(MPI_COMM_WORLD);
    const char *mode = argv[1];
    int code = argc > 2 ? atoi(argv[2]) : 0, last = rank == size - 1;
    /* The others are out of the library before the last one acts, so only prun can notice. */
    if (!last) MPI_Send(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    for (int other = 0; last && other < rank; other++)
        MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);

    if (last && !strcmp(mode, "abort")) MPI_Abort(MPI_COMM_WORLD, code);
    if (last && !strcmp(mode, "leave")) return code;
    if (!strcmp(mode, "hang")) {
        puts("ready");
        fflush(stdout);
        for (;;) pause();
    }
    if (!strcmp(mode, "appnum")) {
        MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &appnum, &found);
        printf("%d of %d in %d\n", rank, size, found ? *appnum : -1);
    }
    if (!strcmp(mode, "abort") || !strcmp(mode, "leave"))
        for (;;) pause();
    MPI_Finalize();
    if (!strcmp(mode, "after")) return last ? code : system(argv[3]) != 0;
    return 0;
}
