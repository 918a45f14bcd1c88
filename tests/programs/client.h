/* What the clients of libpmix share. */
#include <pmix.h>

#include "check.h"

static pmix_proc_t me;
static uint32_t size __attribute__((unused));

static inline pmix_value_t *get(pmix_rank_t rank, const char *key) {
    pmix_proc_t proc;
    pmix_value_t *value;
    PMIX_LOAD_PROCID(&proc, me.nspace, rank);
    return PMIx_Get(&proc, key, NULL, 0, &value) == PMIX_SUCCESS ? value : NULL;
}

static inline void post(pmix_scope_t scope, const char *key) {
    pmix_value_t value = {.type = PMIX_UINT32, .data.uint32 = 100 + me.rank};
    CHECK(PMIx_Put(scope, key, &value) == PMIX_SUCCESS && PMIx_Commit() == PMIX_SUCCESS);
}

static inline void fence(pmix_proc_t *procs, size_t count, bool collect) {
    pmix_info_t info;
    PMIx_Info_load(&info, PMIX_COLLECT_DATA, &collect, PMIX_BOOL);
    CHECK(PMIx_Fence(procs, count, &info, 1) == PMIX_SUCCESS);
}

static inline pmix_info_t *attribute(const char *key, const void *value, pmix_data_type_t type) {
    pmix_info_t *info = calloc(1, sizeof *info);
    PMIx_Info_load(info, key, value, type);
    return info;
}

static inline pmix_info_t *flag(const char *key) { return attribute(key, &(bool){true}, PMIX_BOOL); }

/* The answer to one key, or NULL. */
static inline pmix_value_t *query(char *key, pmix_info_t *qualifier) {
    pmix_query_t question = {.keys = (char *[]){key, NULL}, .qualifiers = qualifier, .nqual = qualifier != NULL};
    pmix_info_t *results;
    size_t count;
    if (PMIx_Query_info(&question, 1, &results, &count) != PMIX_SUCCESS) return NULL;
    CHECK(count == 1 && !strcmp(results->key, key));
    return &results->value;
}
