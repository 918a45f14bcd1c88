/* A rank that offers a debugger the points "first" and "second". After each step it makes the file STEP.RANK. */
#include <semaphore.h>

#include "client.h"

static sem_t released;

static void on_release(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t info[], size_t count,
                       pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t next, void *data) {
    sem_post(&released);
    next(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

static void passed(const char *step) {
    char name[32];
    sprintf(name, "%s.%u", step, me.rank);
    fclose(fopen(name, "w"));
}

static void offer(const char *point) {
    if (get(PMIX_RANK_WILDCARD, PMIX_DEBUG_STOP_IN_APP)) {
        pmix_info_t *name = attribute(PMIX_BREAKPOINT, point, PMIX_STRING);
        CHECK(PMIx_Notify_event(PMIX_READY_FOR_DEBUG, &me, PMIX_RANGE_RM, name, 1, NULL, NULL) == PMIX_SUCCESS);
        sem_wait(&released);
    }
    passed(point);
}

int main(void) {
    CHECK(!sem_init(&released, 0, 0) && PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    passed("init");
    CHECK(PMIx_Register_event_handler(&(pmix_status_t){PMIX_DEBUGGER_RELEASE}, 1, NULL, 0, on_release, NULL, NULL) >= 0);
    offer("first");
    offer("second");
    printf("rank %u is done\n", me.rank);
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
