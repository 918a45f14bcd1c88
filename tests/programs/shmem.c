/* OpenSHMEM: each element writes its number into its neighbour's memory. */
#include <shmem.h>

#include "check.h"

int main(void) {
    static int received = -1;
    shmem_init();
    int me = shmem_my_pe(), size = shmem_n_pes();
    shmem_int_p(&received, me, (me + 1) % size);
    shmem_barrier_all();
    CHECK(received == (me + size - 1) % size);
    if (me == 0) printf("ok %d\n", size);
    shmem_finalize();
    return 0;
}
