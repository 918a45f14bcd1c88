/* A client of the real libpmix. Its first argument names what it checks, and it prints "ok". */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition)                                                         \
    if (!(condition)) {                                                          \
        fprintf(stderr, "rank %u, line %d: %s\n", me.rank, __LINE__, #condition); \
        exit(1);                                                                 \
    }

static pmix_proc_t me;
static uint32_t size;

static pmix_value_t *get(pmix_rank_t rank, const char *key) {
    pmix_proc_t proc;
    pmix_value_t *value;
    PMIX_LOAD_PROCID(&proc, me.nspace, rank);
    return PMIx_Get(&proc, key, NULL, 0, &value) == PMIX_SUCCESS ? value : NULL;
}

static int holds(pmix_rank_t rank, const char *key) {
    pmix_value_t *value = get(rank, key);
    return value && value->data.uint32 == 100 + rank;
}

static void post(pmix_scope_t scope, const char *key) {
    pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = 100 + me.rank};
    CHECK(PMIx_Put(scope, key, &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
}

static void fence(pmix_proc_t *procs, size_t count, bool collect) {
    pmix_info_t info;
    PMIx_Info_load(&info, PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
    CHECK(PMIx_Fence(procs, count, &info, 1) == PMIX_SUCCESS);
}

/* Values reach every rank with no fence, with a plain one and with one that collects. */
static void exchange(void) {
    post(PMIX_GLOBAL, "unfenced");
    for (uint32_t rank = 0; rank < size; rank++) CHECK(holds(rank, "unfenced"));
    for (int collect = 0; collect < 2; collect++) {
        const char *key = collect ? "collected" : "fenced";
        post(PMIX_GLOBAL, key);
        fence(NULL, 0, collect);
        for (uint32_t rank = 0; rank < size; rank++) CHECK(holds(rank, key));
    }
    post(PMIX_LOCAL, "near");
    post(PMIX_REMOTE, "far");
    fence(NULL, 0, true);
    for (uint32_t rank = 0; rank < size; rank++) {
        if (rank == me.rank) continue;
        int near = !strcmp(get(rank, PMIX_HOSTNAME)->data.string, getenv("PMIX_HOSTNAME"));
        CHECK(holds(rank, "near") == near && holds(rank, "far") == !near && !get(rank, "absent"));
    }
    fence(NULL, 0, false);
}

/* The odd ranks leave at once. That is nothing to a fence of the even ones. */
static void subset(void) {
    pmix_proc_t even[size];
    size_t count = 0;
    for (uint32_t rank = 0; rank < size; rank += 2, count++)
        PMIX_LOAD_PROCID(&even[count], me.nspace, rank);
    if (me.rank % 2) return;
    CHECK(!get(me.rank + 1, "never") && !get((me.rank + 3) % size, "never"));
    post(PMIX_GLOBAL, "even");
    fence(even, count, true);
    for (size_t index = 0; index < count; index++) CHECK(holds(even[index].rank, "even"));
}

static void places(void) {
    post(PMIX_GLOBAL, "here");
    for (uint32_t rank = 0; rank < size && me.rank == 0; rank++) {
        CHECK(holds(rank, "here"));
        printf("%s ", get(rank, PMIX_HOSTNAME)->data.string);
    }
    /* libpmix 4.2.2 loses the ids of other nodes, whatever it is sent. */
    CHECK(get(me.rank, PMIX_NODEID)->data.uint32 == (uint32_t)atoi(getenv("PRUN_NODE_ID")));
    CHECK(get(me.rank, PMIX_LOCAL_RANK)->data.uint16 == atoi(getenv("PRUN_LOCAL_RANK")));
}

static void unserved(void) {
    pmix_info_t info;
    pmix_app_t app = {.cmd = "true", .argv = (char *[]){"true", NULL}, .maxprocs = 1};
    pmix_nspace_t child;
    PMIx_Info_load(&info, "name", "value", PMIX_STRING);
    CHECK(PMIx_Publish(&info, 1) == PMIX_ERR_NOT_SUPPORTED);
    CHECK(PMIx_Spawn(NULL, 0, &app, 1, child) == PMIX_ERR_NOT_SUPPORTED);
}

/* Registers a file and a directory, and waits to be killed if there is one more argument. */
static void cleanup(char **arguments) {
    pmix_info_t info[3], *results;
    size_t count;
    bool yes = true;
    PMIx_Info_load(&info[0], PMIX_REGISTER_CLEANUP, arguments[0], PMIX_STRING);
    PMIx_Info_load(&info[1], PMIX_REGISTER_CLEANUP_DIR, arguments[1], PMIX_STRING);
    PMIx_Info_load(&info[2], PMIX_CLEANUP_RECURSIVE, &yes, PMIX_BOOL);
    CHECK(PMIx_Job_control(NULL, 0, info, 3, &results, &count) == PMIX_SUCCESS);
    if (!arguments[2]) return;
    puts("ready");
    fflush(stdout);
    pause();
}

int main(int argc, char **argv) {
    CHECK(argc > 1 && PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    size = get(PMIX_RANK_WILDCARD, PMIX_JOB_SIZE)->data.uint32;
    if (!strcmp(argv[1], "exchange")) exchange();
    if (!strcmp(argv[1], "subset")) subset();
    if (!strcmp(argv[1], "places")) places();
    if (!strcmp(argv[1], "cpuset") && get(me.rank, PMIX_LOCALITY_STRING)) puts(get(me.rank, PMIX_CPUSET)->data.string);
    if (!strcmp(argv[1], "unserved")) unserved();
    if (!strcmp(argv[1], "cleanup")) cleanup(argv + 2);
    CHECK(PMIx_Finalize(NULL, 0) == PMIX_SUCCESS);
    if (me.rank == 0) puts("ok");
    return 0;
}
