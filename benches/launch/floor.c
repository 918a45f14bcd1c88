/* floor COUNT PROGRAM: the least that any launcher must do. */
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>

int main(int argc, char **argv, char **environment) {
    for (int count = atoi(argv[1]); count > 0; count--)
        if (posix_spawn(NULL, argv[2], NULL, NULL, argv + 2, environment)) return 1;
    while (wait(NULL) > 0) continue;
    return 0;
}
