/* Prints without flushing, then dies: "early" before MPI_Init, "abort" or "crash" after it.
   With "quiet" it crashes after MPI_Init, but prints only before. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    puts("line before MPI_Init");
    if (!strcmp(argv[1], "early")) raise(SIGKILL);
    MPI_Init(&argc, &argv);
    if (strcmp(argv[1], "quiet")) puts("line after MPI_Init");
    if (!strcmp(argv[1], "abort")) MPI_Abort(MPI_COMM_WORLD, 3);
    return raise(SIGSEGV);
}
