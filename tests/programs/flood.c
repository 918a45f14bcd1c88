/* A client of the real libpmix that sends more than prun can pass on: flood log|event COUNT [BYTES].
 * Each message has 10 kB, or BYTES.
 *
 *   log      logs COUNT different lines without waiting, makes the file "sent", and then waits for all answers
 *   event    rank 0 raises COUNT events while rank 1 is stopped, and says "sent".
 *            Once rank 1 runs again, it prints how many it got before a last event.
 */
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

enum { FLOOD = PMIX_EXTERNAL_ERR_BASE - 1, LAST = PMIX_EXTERNAL_ERR_BASE - 2 };

static char text[1 << 20];
static sem_t answers;
static volatile int heard, has_ended;

static void answered(pmix_status_t status, void *data) {
    CHECK(status == PMIX_SUCCESS);
    sem_post(&answers);
}

static void hear(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t *info, size_t count,
                 pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    if (code == LAST) has_ended = 1;
    else heard++;
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

static void raise_event(pmix_status_t code, pmix_info_t *info) {
    CHECK(PMIx_Notify_event(code, &me, PMIX_RANGE_NAMESPACE, info, 1, answered, NULL) == PMIX_SUCCESS);
    sem_wait(&answers);
}

static void mark(const char *name) { fclose(fopen(name, "w")); }

int main(int argc, char **argv) {
    int count = atoi(argv[2]);
    /* Random, since libpmix may compress a long string. */
    for (int k = argc > 3 ? atoi(argv[3]) : 10000; k--;) text[k] = 'a' + rand() % 26;
    sem_init(&answers, 0, 0);
    CHECK(PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    if (!strcmp(argv[1], "log")) {
        for (int k = 0; k < count; k++) {
            text[sprintf(text, "%d", k)] = ' ';
            CHECK(PMIx_Log_nb(attribute(PMIX_LOG_STDOUT, text, PMIX_STRING), 1, NULL, 0, answered, NULL) == PMIX_SUCCESS);
            usleep(200); /* so that libpmix sends them as fast as they come */
        }
        mark("sent");
        for (int k = 0; k < count; k++) sem_wait(&answers);
    } else if (me.rank == 0) {
        pmix_info_t *info = attribute("text", text, PMIX_STRING);
        while (access("stopped", F_OK)) usleep(1000);
        for (int k = 0; k < count; k++) raise_event(FLOOD, info);
        fputs("sent\n", stderr);
        for (; access("ended", F_OK); usleep(10000)) raise_event(LAST, info);
    } else {
        CHECK(PMIx_Register_event_handler((pmix_status_t[]){FLOOD, LAST}, 2, NULL, 0, hear, NULL, NULL) >= 0);
        raise(SIGSTOP);
        while (!has_ended) usleep(1000);
        printf("%d\n", heard);
        mark("ended");
    }
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
