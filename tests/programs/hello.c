/* One all-reduce. With an argument, it makes that file as soon as MPI_Init has returned. */
#include <mpi.h>

#include "check.h"

int main(int argc, char **argv) {
    int size, sum, one = 1;
    MPI_Init(&argc, &argv);
    if (argc > 1) fclose(fopen(argv[1], "w"));
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == size);
    return MPI_Finalize();
}
