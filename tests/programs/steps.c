/* A program without MPI to step through. It waits while the file `wait.RANK` exists, and exits with its argument. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static int half(int number) {
    return number / 2;
}

int main(int argc, char **argv) {
    int rank = atoi(getenv("PRUN_RANK"));
    char file[32];
    snprintf(file, sizeof file, "wait.%d", rank);
    puts("ready");
    fflush(stdout);
    while (access(file, F_OK) == 0)
        usleep(10000);
    printf("half is %d\n", half(rank));
    return argc > 1 ? atoi(argv[1]) : 0;
}
