/* Passes a token around all ranks, and checks it at every step.
 *
 *     mpicc examples/ring.c -o ring && prun -n 4 ./ring
 */
#include <mpi.h>
#include <stdio.h>

/* Ranks that can share memory are on one node. Each such group counts itself once. */
static int count_nodes(void) {
    MPI_Comm node;
    int local_rank, nodes;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_rank(node, &local_rank);
    MPI_Comm_free(&node);
    int leads = local_rank == 0;
    MPI_Allreduce(&leads, &nodes, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return nodes;
}

int main(int argc, char **argv) {
    int rank, size, received;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    int token = 1000 + rank;
    MPI_Sendrecv(&token, 1, MPI_INT, next, 0, &received, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    if (received != 1000 + previous) {
        fprintf(stderr, "rank %d received %d from rank %d\n", rank, received, previous);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }

    int nodes = count_nodes();
    if (rank == 0) printf("ring ok: ranks=%d nodes=%d\n", size, nodes);
    MPI_Finalize();
    return 0;
}
