/* Preloaded, it answers as a kernel with more than 1,024 CPUs does to a cpu_set_t. */
#include <errno.h>

int sched_getaffinity(void) {
    errno = EINVAL;
    return -1;
}
