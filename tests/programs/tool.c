/* A tool on the real libpmix: tool PID|URI [SIGNAL]. It prints the jobs of that prun with their ranks,
 * spawns `touch spawned`, and then sends the signal to the first job. */
#include <pmix_tool.h>
#include <string.h>

#include "client.h"

int main(int argc, char **argv) {
    pid_t pid = atoi(argv[1]);
    pmix_info_t *server = pid ? attribute(PMIX_SERVER_PIDINFO, &pid, PMIX_PID) : attribute(PMIX_SERVER_URI, argv[1], PMIX_STRING);
    CHECK(PMIx_tool_init(&me, server, 1) == PMIX_SUCCESS);

    char *job = strtok(query(PMIX_QUERY_NAMESPACES, NULL)->data.string, ",");
    pmix_data_array_t *table = query(PMIX_QUERY_PROC_TABLE, attribute(PMIX_NSPACE, job, PMIX_STRING))->data.darray;
    for (pmix_proc_info_t *row = table->array; row < (pmix_proc_info_t *)table->array + table->size; row++)
        printf("%u %s %s %d\n", row->proc.rank, row->hostname, row->executable_name, row->pid);

    pmix_nspace_t child;
    pmix_app_t app = {.cmd = "touch", .argv = (char *[]){"touch", "spawned", NULL}, .maxprocs = 1};
    CHECK(PMIx_Spawn(NULL, 0, &app, 1, child) == PMIX_SUCCESS && strcmp(child, job));
    CHECK(PMIx_Log(attribute(PMIX_LOG_STDOUT, "from a tool", PMIX_STRING), 1, NULL, 0) == PMIX_SUCCESS);

    pmix_proc_t all;
    pmix_info_t *results;
    size_t count;
    PMIX_LOAD_PROCID(&all, job, PMIX_RANK_WILDCARD);
    if (argc > 2) CHECK(PMIx_Job_control(&all, 1, attribute(PMIX_JOB_CTRL_SIGNAL, &(int){atoi(argv[2])}, PMIX_INT), 1, &results, &count) == PMIX_SUCCESS);
    return PMIx_tool_finalize() != PMIX_SUCCESS;
}
