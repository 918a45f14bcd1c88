/* A client of Slurm's libpmi2. Rank 0 prints the job's mapping. */
#include <slurm/pmi2.h>
#include <string.h>

#include "check.h"

int main(void) {
    int spawned, size, rank, app, found, length;
    char job[256], key[64], value[1024], wanted[64];
    CHECK(PMI2_Init(&spawned, &size, &rank, &app) == PMI2_SUCCESS && !spawned && PMI2_Job_GetId(job, sizeof job) == PMI2_SUCCESS);
    sprintf(key, "key%d", rank);
    sprintf(value, "a;b c=%d", rank);
    CHECK(PMI2_KVS_Put(key, value) == PMI2_SUCCESS);
    if (rank == size - 1) CHECK(PMI2_Nameserv_publish("service", NULL, "port") == PMI2_SUCCESS);
    CHECK(PMI2_KVS_Fence() == PMI2_SUCCESS);

    sprintf(key, "key%d", (rank + 1) % size);
    sprintf(wanted, "a;b c=%d", (rank + 1) % size);
    CHECK(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length) == PMI2_SUCCESS && !strcmp(value, wanted));
    CHECK(PMI2_Nameserv_lookup("service", NULL, value, sizeof value) == PMI2_SUCCESS && !strcmp(value, "port"));

    if (!strcmp(getenv("PRUN_LOCAL_RANK"), "1")) CHECK(PMI2_Info_PutNodeAttr("node", getenv("PRUN_NODE_ID")) == PMI2_SUCCESS);
    CHECK(PMI2_Info_GetNodeAttr("node", value, sizeof value, &found, 1) == PMI2_SUCCESS && !strcmp(value, getenv("PRUN_NODE_ID")));
    CHECK(PMI2_Info_GetJobAttr("PMI_process_mapping", value, sizeof value, &found) == PMI2_SUCCESS && found);
    if (rank == 0) puts(value);
    return PMI2_Finalize();
}
