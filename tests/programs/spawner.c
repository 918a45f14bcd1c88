/* Spawns each argument as a job of one rank, which runs it with sh. It does not wait for them. */
#include "client.h"

int main(int argc, char **argv) {
    CHECK(PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    for (int index = 1; index < argc; index++) {
        pmix_app_t app = {.cmd = "sh", .argv = (char *[]){"sh", "-c", argv[index], NULL}, .maxprocs = 1};
        pmix_nspace_t child;
        CHECK(PMIx_Spawn(NULL, 0, &app, 1, child) == PMIX_SUCCESS);
    }
    CHECK(PMIx_Finalize(NULL, 0) == PMIX_SUCCESS);
    return 0;
}
