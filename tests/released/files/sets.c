/* Prints the names of the job's process sets. */
#include <pmix.h>
#include <stdio.h>

int main(void) {
    pmix_proc_t me;
    pmix_query_t query = {.keys = (char *[]){PMIX_QUERY_PSET_NAMES, NULL}};
    pmix_info_t *answer;
    size_t count;
    if (PMIx_Init(&me, NULL, 0) != PMIX_SUCCESS) return 1;
    if (PMIx_Query_info(&query, 1, &answer, &count) == PMIX_SUCCESS) puts(answer->value.data.string);
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
