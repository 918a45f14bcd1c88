/* A debugger's front end on the real libpmix: debugger PID STEP... It takes the steps in order, on the
 * first job of that prun, or on the job that it has spawned last. */
#include <pmix_tool.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static pmix_proc_t job;
static sem_t ready, complete, done;
static pmix_status_t result;
static size_t pull_id;
static bool is_slow;

static void on_event(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t info[], size_t count,
                     pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t next, void *data) {
    if (code == PMIX_ERR_IOF_FAILURE) puts("missed output");
    if (code == PMIX_ERR_IOF_COMPLETE) sem_post(&complete);
    if (code == PMIX_READY_FOR_DEBUG && !strcmp(source->nspace, job.nspace)) sem_post(&ready);
    next(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

static void listen_for(pmix_status_t code) { CHECK(PMIx_Register_event_handler(&code, 1, NULL, 0, on_event, NULL, NULL) >= 0); }

/* Appends to the file CHANNEL.RANK. A slow tool stops reading until the file "go" exists. */
static void on_output(size_t id, pmix_iof_channel_t channel, pmix_proc_t *source, pmix_byte_object_t *bytes, pmix_info_t info[], size_t count) {
    char name[32];
    while (is_slow && access("go", F_OK)) usleep(10000);
    sprintf(name, "%s.%u", channel == PMIX_FWD_STDOUT_CHANNEL ? "out" : "err", source->rank);
    FILE *file = fopen(name, "a");
    CHECK(fwrite(bytes->bytes, 1, bytes->size, file) == bytes->size && !fclose(file));
}

static void on_done(pmix_status_t status, void *data) {
    result = status;
    sem_post(&done);
}

static void on_pulled(pmix_status_t status, size_t id, void *data) {
    pull_id = id;
    on_done(status, data);
}

static pmix_status_t pull(pmix_proc_t *ranks, pmix_iof_channel_t channels) {
    CHECK(PMIx_IOF_pull(ranks, 1, NULL, 0, channels, on_output, on_pulled, NULL) == PMIX_SUCCESS);
    sem_wait(&done);
    return result;
}

/* libpmix 4.2 reports success before the server has answered, so a query follows. */
static pmix_status_t release(pmix_proc_t *ranks) {
    pmix_info_t *range = attribute(PMIX_EVENT_CUSTOM_RANGE, ranks, PMIX_PROC);
    pmix_status_t status = PMIx_Notify_event(PMIX_DEBUGGER_RELEASE, &me, PMIX_RANGE_CUSTOM, range, 1, NULL, NULL);
    query(PMIX_QUERY_NUM_PSETS, flag(PMIX_QUERY_REFRESH_CACHE));
    return status;
}

static void print_table(char *key, const char *host) {
    pmix_info_t qualifiers[] = {*attribute(PMIX_NSPACE, job.nspace, PMIX_STRING), *flag(PMIX_QUERY_REFRESH_CACHE),
                                *attribute(PMIX_HOSTNAME, host ? host : "", PMIX_STRING)};
    pmix_query_t question = {.keys = (char *[]){key, NULL}, .qualifiers = qualifiers, .nqual = host ? 3 : 2};
    pmix_info_t *answer;
    size_t count;
    CHECK(PMIx_Query_info(&question, 1, &answer, &count) == PMIX_SUCCESS && !strcmp(answer->key, key));
    pmix_data_array_t *table = answer->value.data.darray;
    for (pmix_proc_info_t *row = table->array; row < (pmix_proc_info_t *)table->array + table->size; row++) {
        CHECK(row->pid > 0);
        printf("%u %s %s %s\n", row->proc.rank, row->hostname, row->executable_name, PMIx_Proc_state_string(row->state));
    }
}

static pmix_status_t spawn(char *program, pmix_info_t *directive, char *name) {
    pmix_app_t app = {.cmd = program, .argv = (char *[]){program, NULL}, .maxprocs = 2};
    return PMIx_Spawn(directive, 1, &app, 1, name);
}

static void refusals(void) {
    pmix_proc_t one = job, absent = {.nspace = "absent", .rank = PMIX_RANK_WILDCARD};
    pmix_nspace_t name;
    one.rank = 0;
    CHECK(spawn("true", flag(PMIX_DEBUGGER_DAEMONS), name) == PMIX_ERR_NOT_SUPPORTED);
    CHECK(spawn("true", attribute(PMIX_DEBUG_STOP_IN_INIT, &one.rank, PMIX_PROC_RANK), name) == PMIX_ERR_NOT_SUPPORTED);
    CHECK(pull(&absent, PMIX_FWD_STDOUT_CHANNEL) == PMIX_ERR_NOT_FOUND);
    CHECK(PMIx_IOF_push(&one, 1, &(pmix_byte_object_t){"x", 1}, NULL, 0, on_done, NULL) == PMIX_SUCCESS);
    sem_wait(&done);
    /* libpmix 6.1 reports a failure of its own, whatever the answer is. */
    CHECK(result == PMIX_ERR_NOT_SUPPORTED || result == PMIX_ERR_COMM_FAILURE);
    result = release(&one);
    CHECK(result == PMIX_ERR_NOT_SUPPORTED || result == PMIX_SUCCESS);
}

int main(int argc, char **argv) {
    pid_t pid = atoi(argv[1]);
    setlinebuf(stdout);
    CHECK(!sem_init(&ready, 0, 0) && !sem_init(&complete, 0, 0) && !sem_init(&done, 0, 0));
    CHECK(PMIx_tool_init(&me, attribute(PMIX_SERVER_PIDINFO, &pid, PMIX_PID), 1) == PMIX_SUCCESS);
    PMIX_LOAD_PROCID(&job, strtok(query(PMIX_QUERY_NAMESPACES, NULL)->data.string, ","), PMIX_RANK_WILDCARD);
    listen_for(PMIX_ERR_IOF_FAILURE);
    listen_for(PMIX_ERR_IOF_COMPLETE);

    for (char **step = argv + 2; *step; step++) {
        const char *name = *step;
        if (!strcmp(name, "listen")) listen_for(PMIX_READY_FOR_DEBUG);
        else if (!strcmp(name, "ready")) sem_wait(&ready);
        else if (!strcmp(name, "table")) print_table(PMIX_QUERY_PROC_TABLE, NULL);
        else if (!strcmp(name, "here")) print_table(PMIX_QUERY_LOCAL_PROC_TABLE, NULL);
        else if (!strcmp(name, "on")) print_table(PMIX_QUERY_LOCAL_PROC_TABLE, *++step);
        else if (!strcmp(name, "release")) CHECK(release(&job) == PMIX_SUCCESS);
        else if (!strcmp(name, "finalize")) return PMIx_tool_finalize() != PMIX_SUCCESS;
        else if (!strcmp(name, "slow")) is_slow = true;
        else if (!strcmp(name, "complete")) sem_wait(&complete);
        else if (!strcmp(name, "refusals")) refusals();
        else if (!strcmp(name, "run")) CHECK(!system(*++step));
        else if (!strcmp(name, "pull")) CHECK(pull(&job, PMIX_FWD_STDOUT_CHANNEL | PMIX_FWD_STDERR_CHANNEL) == PMIX_SUCCESS);
        else if (!strcmp(name, "pull-errors-of")) {
            pmix_proc_t one = job;
            one.rank = atoi(*++step);
            CHECK(pull(&one, PMIX_FWD_STDERR_CHANNEL) == PMIX_SUCCESS);
        } else if (!strcmp(name, "end-pull")) {
            CHECK(PMIx_IOF_deregister(pull_id, NULL, 0, on_done, NULL) == PMIX_SUCCESS);
            sem_wait(&done);
            CHECK(result == PMIX_SUCCESS);
        } else {
            CHECK(!strcmp(name, "spawn") && spawn(step[2], flag(step[1]), job.nspace) == PMIX_SUCCESS);
            step += 2;
        }
    }
    /* prun may have ended by now, so the connection is not finalized. */
    _exit(0);
}
