/* Mixes the ranks' numbers for 10 steps, with a checkpoint after each. With an argument, rank 1 of the
 * first try stops at step 5 and waits for its fault. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, first = 0;
    unsigned long state = 1;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    FILE *file = fopen("checkpoint", "r");
    if (file && fscanf(file, "%d %lu", &first, &state) != 2) MPI_Abort(MPI_COMM_WORLD, 9);

    for (int step = first; step < 10; step++) {
        if (argc > 1 && step == 5 && rank == 1 && atoi(getenv("PRUN_RESTART_COUNT")) == 0) {
            while (access("checkpoint.5", F_OK) != 0) usleep(1000);
            printf("waiting as %d\n", getpid());
            fflush(stdout);
            for (;;) pause();
        }
        unsigned long own = (state * 31 + step) * (rank + 1) % 1000003;
        MPI_Allreduce(&own, &state, 1, MPI_UNSIGNED_LONG, MPI_SUM, MPI_COMM_WORLD);
        if (rank == 0) {
            file = fopen("checkpoint.new", "w");
            fprintf(file, "%d %lu\n", step + 1, state);
            fclose(file);
            rename("checkpoint.new", "checkpoint");
            if (step == 4) fclose(fopen("checkpoint.5", "w"));
        }
    }
    if (rank == 0) printf("from step %d: %lu\n", first, state);
    MPI_Finalize();
}
