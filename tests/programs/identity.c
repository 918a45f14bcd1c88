/* Prints the rank's number, size and host as MPI knows them, and the variables that the arguments name. */
#include <mpi.h>
#include <string.h>

#include "check.h"

int main(int argc, char **argv) {
    int rank, size, length, sum, one = 1;
    char host[MPI_MAX_PROCESSOR_NAME], line[1024];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Get_processor_name(host, &length);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size);

    /* The line leaves in one write, even where the library has turned buffering off. */
    length = sprintf(line, "I am %d of %d on %s", rank, size, host);
    for (int i = 1; i < argc; i++)
        length += sprintf(line + length, " %s=%.50s", argv[i], getenv(argv[i]) ? getenv(argv[i]) : "");
    strcpy(line + length, "\n");
    fputs(line, stdout);
    return MPI_Finalize();
}
