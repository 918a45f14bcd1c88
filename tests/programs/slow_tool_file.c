/* Preloaded, it makes prun create its file for PMIx tools in the middle of a slow exit. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#define STEP_MICROSECONDS 300000

int open64(const char *path, int flags, int mode) {
    int is_slow = strstr(path, ".tool.") != NULL;
    if (is_slow) {
        close(creat("opening", 0600));
        usleep(STEP_MICROSECONDS);
    }
    int file = openat(AT_FDCWD, path, flags, mode);
    if (is_slow && file >= 0)
        usleep(2 * STEP_MICROSECONDS);
    return file;
}

void _exit(int status) {
    usleep(2 * STEP_MICROSECONDS);
    for (;;)
        syscall(SYS_exit_group, status);
}
