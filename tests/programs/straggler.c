/* An MPI program in which rank 1 never comes to the second collective. */
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static volatile int is_ready;

/* Keeps the job active during a start that may be slow. */
static void *report_start(void *unused) {
    for (; !is_ready; usleep(100000)) fputs("starting\n", stdout), fflush(stdout);
    return unused;
}

int main(int argc, char **argv) {
    int rank, sum;
    pthread_t reporter;
    pthread_create(&reporter, NULL, report_start, NULL);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    is_ready = 1;
    pthread_join(reporter, NULL);
    if (rank == 1) pause();
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return MPI_Finalize();
}
