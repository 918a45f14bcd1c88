/* A client of the real libpmix. Its first argument names what it checks, and it prints "ok". */
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static int holds(pmix_rank_t rank, const char *key) {
    pmix_value_t *value = get(rank, key);
    return value && value->data.uint32 == 100 + rank;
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

/* After a fence, an immediate get finds what rank 0 has posted, and does not wait for the others. */
static void immediate(void) {
    if (me.rank == 0) post(PMIX_GLOBAL, "only");
    fence(NULL, 0, true);
    for (uint32_t rank = 0; rank < size; rank++) {
        pmix_proc_t proc;
        pmix_value_t *value;
        PMIX_LOAD_PROCID(&proc, me.nspace, rank);
        CHECK((PMIx_Get(&proc, "only", flag(PMIX_IMMEDIATE), 1, &value) == PMIX_SUCCESS) == (rank == 0));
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

/* Prints each node with its ranks, found as MPICH finds them. */
static void nodes(void) {
    char *list = NULL;
    if (me.rank) return;
    CHECK(PMIx_Resolve_nodes(me.nspace, &list) == PMIX_SUCCESS && list);
    for (char *node; (node = strsep(&list, ","));) {
        pmix_proc_t *peers;
        size_t count;
        CHECK(PMIx_Resolve_peers(node, me.nspace, &peers, &count) == PMIX_SUCCESS);
        printf("%s:", node);
        for (size_t index = 0; index < count; index++) printf("%u ", peers[index].rank);
    }
    printf("%s ", get(PMIX_RANK_WILDCARD, PMIX_ANL_MAP)->data.string);
}

/* Keys that few libraries read, but that PRRTE gives. */
static void extras(void) {
    pmix_data_array_t *procs = get(PMIX_RANK_WILDCARD, PMIX_LOCAL_PROCS)->data.darray;
    CHECK(procs->type == PMIX_PROC && procs->size == (size_t)atoi(getenv("PRUN_LOCAL_SIZE")));
    CHECK(((pmix_proc_t *)procs->array)[atoi(getenv("PRUN_LOCAL_RANK"))].rank == me.rank);
    /* Only a directory of the rank's own can be entered and has no such entry yet. */
    CHECK(!chdir(get(me.rank, PMIX_PROCDIR)->data.string) && !symlink("here", "mark"));
    CHECK(get(me.rank, PMIX_REINCARNATION)->data.uint32 == 0);
    if (me.rank == 0)
        printf("%s %s ", get(PMIX_RANK_WILDCARD, PMIX_MAPBY)->data.string, get(PMIX_RANK_WILDCARD, PMIX_HOSTNAME_ALIASES)->data.string);
}

static void unserved(void) {
    pmix_info_t *results;
    size_t count;
    CHECK(PMIx_Allocation_request(PMIX_ALLOC_EXTEND, flag(PMIX_ALLOC_NUM_NODES), 1, &results, &count) == PMIX_ERR_NOT_SUPPORTED);
}

/* What is known of the job, its program and its node, and the node's topology. */
static void scopes(void) {
    CHECK(get(PMIX_RANK_WILDCARD, PMIX_UNIV_SIZE)->data.uint32 >= size);
    CHECK(get(me.rank, PMIX_APPNUM)->data.uint32 == 0);
    CHECK(get(PMIX_RANK_WILDCARD, PMIX_LOCAL_SIZE)->data.uint32 == (uint32_t)atoi(getenv("PRUN_LOCAL_SIZE")));
    CHECK(!strncmp(get(PMIX_RANK_WILDCARD, "pmix.hwlocxml2")->data.string, "<?xml", 5));
    if (me.rank == 0)
        printf("%s %s ", get(PMIX_RANK_WILDCARD, PMIX_NODE_MAP)->data.bo.bytes, get(PMIX_RANK_WILDCARD, PMIX_PROC_MAP)->data.bo.bytes);
}

/* Long values cross nodes whole. */
static void large(void) {
    static char text[300000];
    memset(text, 'a' + me.rank, sizeof text - 1);
    pmix_value_t value = {.type = PMIX_BYTE_OBJECT, .data.bo = {text, sizeof text}};
    CHECK(PMIx_Put(PMIX_GLOBAL, "large", &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
    fence(NULL, 0, true);
    memset(text, 'a' + (me.rank + 1) % size, sizeof text - 1);
    CHECK(!memcmp(get((me.rank + 1) % size, "large")->data.bo.bytes, text, sizeof text));
}

/* Rank 0 waits in vain for the last rank, in three ways. All work again afterwards. */
static void timeouts(void) {
    pmix_info_t info[2];
    pmix_proc_t last;
    pmix_value_t *value;
    pmix_pdata_t data = {.key = "never"};
    PMIx_Info_load(&info[0], PMIX_TIMEOUT, &(int){1}, PMIX_INT);
    PMIx_Info_load(&info[1], PMIX_WAIT, &(int){0}, PMIX_INT);
    PMIX_LOAD_PROCID(&last, me.nspace, size - 1);
    if (me.rank == 0) {
        CHECK(PMIx_Get(&last, "late", info, 1, &value) == PMIX_ERR_TIMEOUT);
        CHECK(PMIx_Fence(NULL, 0, info, 1) == PMIX_ERR_TIMEOUT);
        CHECK(PMIx_Lookup(&data, 1, info, 2) == PMIX_ERR_TIMEOUT);
        post(PMIX_GLOBAL, "late");
    }
    CHECK(holds(0, "late") && !get(me.rank, "never"));
    fence(NULL, 0, false);

    /* With a time-out, a key is waited for through other commits, even one whose key ends alike. */
    PMIx_Info_load(&info[0], PMIX_TIMEOUT, &(int){60}, PMIX_INT);
    if (me.rank == size - 1) post(PMIX_GLOBAL, "listen.port"), usleep(300000), post(PMIX_GLOBAL, "port");
    CHECK(holds(size - 1, "listen.port") && PMIx_Get(&last, "port", info, 1, &value) == PMIX_SUCCESS);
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
    if (!strcmp(argv[1], "immediate")) immediate();
    if (!strcmp(argv[1], "subset")) subset();
    if (!strcmp(argv[1], "places")) places();
    if (!strcmp(argv[1], "cpuset") && get(me.rank, PMIX_LOCALITY_STRING)) puts(get(me.rank, PMIX_CPUSET)->data.string);
    if (!strcmp(argv[1], "nodes")) nodes();
    if (!strcmp(argv[1], "extras")) extras();
    if (!strcmp(argv[1], "scopes")) scopes();
    if (!strcmp(argv[1], "large")) large();
    if (!strcmp(argv[1], "timeouts")) timeouts();
    if (!strcmp(argv[1], "unserved")) unserved();
    if (!strcmp(argv[1], "cleanup")) cleanup(argv + 2);
    CHECK(PMIx_Finalize(NULL, 0) == PMIX_SUCCESS);
    if (me.rank == 0) puts("ok");
    return 0;
}
