/* A client of the real libpmix that uses what the head serves. Its first argument names what it
 * checks, and it prints "ok". */
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static void names(void) {
    pmix_pdata_t data = {.key = "name"};
    if (me.rank == size - 1) {
        CHECK(PMIx_Publish(attribute("name", &(double){1.5}, PMIX_DOUBLE), 1) == PMIX_SUCCESS);
        CHECK(PMIx_Publish(attribute("name", "again", PMIX_STRING), 1) == PMIX_ERR_DUPLICATE_KEY);
    }
    CHECK(PMIx_Lookup(&data, 1, attribute(PMIX_WAIT, &(int){0}, PMIX_INT), 1) == PMIX_SUCCESS);
    CHECK(data.value.data.dval == 1.5 && data.proc.rank == size - 1);
    fence(NULL, 0, false);
    if (me.rank == size - 1) CHECK(PMIx_Unpublish((char *[]){"name", NULL}, NULL, 0) == PMIX_SUCCESS);
    fence(NULL, 0, false);
    CHECK(PMIx_Lookup(&data, 1, NULL, 0) == PMIX_ERR_NOT_FOUND);
}

static pmix_status_t spawn(char *program, char *mode, int ranks, pmix_info_t *option, pmix_nspace_t child) {
    pmix_app_t app = {.cmd = program, .argv = (char *[]){program, mode, NULL}, .env = (char *[]){"B=b", NULL}, .maxprocs = ranks};
    return PMIx_Spawn(option, option != NULL, &app, 1, child);
}

/* Rank 0 of the parent and both children meet, and read each other's values. */
static void connect_with(const char *parent, const char *child) {
    pmix_proc_t all[2], other;
    pmix_value_t *value;
    PMIX_LOAD_PROCID(&all[0], parent, 0);
    PMIX_LOAD_PROCID(&all[1], child, PMIX_RANK_WILDCARD);
    PMIX_LOAD_PROCID(&other, strcmp(me.nspace, parent) ? parent : child, 0);
    post(PMIX_GLOBAL, "family");
    CHECK(PMIx_Connect(all, 2, NULL, 0) == PMIX_SUCCESS);
    CHECK(PMIx_Get(&other, "family", NULL, 0, &value) == PMIX_SUCCESS && value->data.uint32 == 100);
    CHECK(PMIx_Get(&all[1], PMIX_JOB_SIZE, NULL, 0, &value) == PMIX_SUCCESS && value->data.uint32 == 2);
    CHECK(PMIx_Disconnect(all, 2, NULL, 0) == PMIX_SUCCESS);
}

static void family(char *self) {
    pmix_nspace_t child;
    CHECK(spawn(self, "child", 2, attribute(PMIX_PREPEND_ENVAR, &(pmix_envar_t){"B", "a", ':'}, PMIX_ENVAR), child) == PMIX_SUCCESS);
    connect_with(me.nspace, child);
}

static void child(void) {
    CHECK(!strcmp(getenv("B"), "a:b") && get(PMIX_RANK_WILDCARD, PMIX_SPAWNED));
    /* The children follow their parent on its node, which has room for at least one of them. */
    int node_rank = get(me.rank, PMIX_NODE_RANK)->data.uint16;
    CHECK(node_rank == atoi(getenv("OMPI_COMM_WORLD_NODE_RANK")) && (me.rank > 0 || node_rank == 1));
    connect_with(get(PMIX_RANK_WILDCARD, PMIX_PARENT_ID)->data.proc->nspace, me.nspace);
}

static void stuck(void) {
    pmix_nspace_t child;
    spawn("true", NULL, 1, attribute(PMIX_HOSTFILE, "fifo", PMIX_STRING), child);
}

static void refusals(void) {
    pmix_nspace_t child;
    CHECK(spawn("absent", NULL, 1, NULL, child) == PMIX_ERROR);
    CHECK(spawn("true", NULL, 99, NULL, child) == PMIX_ERROR);
    CHECK(spawn("true", NULL, 1, attribute(PMIX_HOST, "n3", PMIX_STRING), child) == PMIX_ERROR);
    CHECK(spawn("true", NULL, 1, attribute(PMIX_HOSTFILE, "absent", PMIX_STRING), child) == PMIX_ERROR);
    CHECK(spawn("true", NULL, 1, flag(PMIX_DEBUG_STOP_IN_INIT), child) == PMIX_ERR_NOT_SUPPORTED);
}

/* Prints prun's descriptors and private kilobytes, after 200 spawns and after 1,000 more. */
static void many(char *self) {
    pmix_nspace_t child;
    for (int count = 1; count <= 1200; count++) {
        CHECK(spawn(self, "nothing", 1, NULL, child) == PMIX_SUCCESS);
        if (count % 1000 != 200) continue;
        char command[200];
        sprintf(command, "echo $(ls /proc/%1$d/fd | wc -l) $(awk '/RssAnon/ {print $2}' /proc/%1$d/status)", getppid());
        CHECK(system(command) == 0);
    }
}

static void groups(void) {
    pmix_proc_t all;
    pmix_info_t *results;
    size_t count, context = 0;
    PMIX_LOAD_PROCID(&all, me.nspace, PMIX_RANK_WILDCARD);
    CHECK(PMIx_Group_construct("team", &all, 1, flag(PMIX_GROUP_ASSIGN_CONTEXT_ID), 1, &results, &count) == PMIX_SUCCESS);
    for (size_t index = 0; index < count; index++)
        if (!strcmp(results[index].key, PMIX_GROUP_CONTEXT_ID)) context = results[index].value.data.size;
    CHECK(context > 0);
    PMIX_LOAD_PROCID(&all, "team", PMIX_RANK_WILDCARD);
    fence(&all, 1, false);
    CHECK(PMIx_Group_destruct("team", NULL, 0) == PMIX_SUCCESS);
}

static void queries(void) {
    pmix_value_t *id = query(PMIX_ALLOC_ID, NULL), *left = query(PMIX_TIME_REMAINING, NULL);
    pmix_value_t *members = query(PMIX_QUERY_PSET_MEMBERSHIP, attribute(PMIX_PSET_NAME, "ocean", PMIX_STRING));
    CHECK(!strcmp(query(PMIX_QUERY_NAMESPACES, NULL)->data.string, me.nspace) && !query("unheard of", NULL));
    if (me.rank == 0)
        printf("nodes=%s id=%s minutes=%d sets=%zu ocean=%zu ", query(PMIX_ALLOCATED_NODELIST, NULL)->data.string,
               id ? id->data.string : "none", left ? (left->data.uint32 + 59) / 60 : -1,
               query(PMIX_QUERY_NUM_PSETS, NULL)->data.size, members ? members->data.darray->size : 0);
}

static sem_t heard;
static pmix_rank_t affected;

static void handle(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t *info, size_t count,
                   pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    for (size_t index = 0; index < count; index++)
        if (!strcmp(info[index].key, PMIX_EVENT_AFFECTED_PROC)) affected = info[index].value.data.proc->rank;
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
    sem_post(&heard);
}

static void listen_for(pmix_status_t code) { CHECK(PMIx_Register_event_handler(&code, 1, NULL, 0, handle, NULL, NULL) >= 0); }

static void expect_news_of_last(void) { CHECK(sem_wait(&heard) == 0 && affected == size - 1); }

/* The last rank raises an event before the others listen, and then ends. They hear of both. */
static void events(void) {
    const pmix_status_t ours = PMIX_EXTERNAL_ERR_BASE - 1;
    if (me.rank == size - 1) {
        pmix_info_t *who = attribute(PMIX_EVENT_AFFECTED_PROC, &me, PMIX_PROC);
        CHECK(PMIx_Notify_event(ours, &me, PMIX_RANGE_NAMESPACE, who, 1, NULL, NULL) == PMIX_SUCCESS);
        return fence(NULL, 0, false);
    }
    listen_for(PMIX_EVENT_PROC_TERMINATED);
    fence(NULL, 0, false);
    listen_for(ours);
    expect_news_of_last();
    expect_news_of_last();
    pmix_proc_t rest[size];
    for (uint32_t rank = 0; rank < size; rank++) PMIX_LOAD_PROCID(&rest[rank], me.nspace, rank);
    fence(rest, size - 1, false);
}

static void survive(void) {
    listen_for(PMIX_ERR_PROC_ABORTED_BY_SIG);
    fence(NULL, 0, false);
    if (me.rank == size - 1) raise(SIGKILL);
    CHECK(PMIx_Fence(NULL, 0, NULL, 0) != PMIX_SUCCESS);
    expect_news_of_last();
    CHECK(PMIx_Fence(NULL, 0, NULL, 0) != PMIX_SUCCESS && !get(size - 1, "never"));
}

int main(int argc, char **argv) {
    CHECK(argc > 1 && sem_init(&heard, 0, 0) == 0 && PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;
    if (!strcmp(argv[1], "names")) names();
    if (!strcmp(argv[1], "family")) family(argv[0]);
    if (!strcmp(argv[1], "child")) child();
    if (!strcmp(argv[1], "refusals")) refusals();
    if (!strcmp(argv[1], "stuck")) stuck();
    if (!strcmp(argv[1], "many")) many(argv[0]);
    if (!strcmp(argv[1], "groups")) groups();
    if (!strcmp(argv[1], "queries")) queries();
    if (!strcmp(argv[1], "events")) events();
    if (!strcmp(argv[1], "survive")) survive();
    CHECK(PMIx_Finalize(NULL, 0) == PMIX_SUCCESS);
    if (me.rank == 0 && !getenv("B")) puts("ok");
    return 0;
}
