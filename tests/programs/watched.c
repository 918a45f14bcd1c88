/* A client of the real libpmix that logs, or has itself watched. Its first argument says how. */
#include <semaphore.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "client.h"

static sem_t heard;

static void handle(size_t id, pmix_status_t code, const pmix_proc_t *source, pmix_info_t *info, size_t count,
                   pmix_info_t *results, size_t result_count, pmix_event_notification_cbfunc_fn_t done, void *data) {
    if (source->rank == me.rank) sem_post(&heard);
    done(PMIX_EVENT_ACTION_COMPLETE, NULL, 0, NULL, NULL, data);
}

/* Asks for a sensor with a period of one second. Unless it `is_fatal`, we react ourselves. */
static pmix_status_t monitor(pmix_info_t *what, pmix_status_t alert, bool is_fatal) {
    pmix_info_t *results, options[] = {
        *attribute(PMIX_MONITOR_HEARTBEAT_TIME, &(uint32_t){1}, PMIX_UINT32), *attribute(PMIX_MONITOR_HEARTBEAT_DROPS, &(uint32_t){1}, PMIX_UINT32),
        *attribute(PMIX_MONITOR_FILE_CHECK_TIME, &(uint32_t){1}, PMIX_UINT32), *flag(PMIX_MONITOR_FILE_SIZE),
        *attribute(PMIX_MONITOR_ID, "mine", PMIX_STRING), *flag(PMIX_MONITOR_APP_CONTROL)};
    size_t count;
    return PMIx_Process_monitor(what, alert, options, 6 - is_fatal, &results, &count);
}

static void events(void) {
    pmix_status_t codes[] = {PMIX_MONITOR_HEARTBEAT_ALERT, PMIX_MONITOR_FILE_ALERT};
    CHECK(PMIx_Register_event_handler(codes, 2, NULL, 0, handle, NULL, NULL) >= 0);
    CHECK(monitor(attribute(PMIX_MONITOR_FILE, "cancelled", PMIX_STRING), 0, true) == PMIX_SUCCESS);
    CHECK(monitor(attribute(PMIX_MONITOR_CANCEL, "mine", PMIX_STRING), 0, true) == PMIX_SUCCESS);

    CHECK(monitor(flag(PMIX_MONITOR_HEARTBEAT), codes[0], false) == PMIX_SUCCESS);
    for (int beat = 0; beat < 30; beat++, usleep(100000)) PMIx_Process_monitor_nb(flag(PMIX_SEND_HEARTBEAT), 0, NULL, 0, NULL, NULL);
    CHECK(sem_trywait(&heard) != 0 && sem_wait(&heard) == 0);
    CHECK(monitor(attribute(PMIX_MONITOR_FILE, "absent", PMIX_STRING), codes[1], false) == PMIX_SUCCESS && sem_wait(&heard) == 0);
}

static void say(const char *channel, const char *text) { CHECK(PMIx_Log(attribute(channel, text, PMIX_STRING), 1, NULL, 0) == PMIX_SUCCESS); }

int main(int argc, char **argv) {
    CHECK(argc > 1 && sem_init(&heard, 0, 0) == 0 && PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS);
    if (!strcmp(argv[1], "events")) events();
    if (!strcmp(argv[1], "silent")) CHECK(monitor(flag(PMIX_MONITOR_HEARTBEAT), 0, true) == PMIX_SUCCESS && pause());
    if (!strcmp(argv[1], "large")) CHECK(monitor(attribute("prun.monitor.memory", &(size_t){1 << 17}, PMIX_SIZE), 0, true) == PMIX_SUCCESS && pause());
    if (!strcmp(argv[1], "fence")) fence(NULL, 0, false);
    if (!strcmp(argv[1], "stopped")) CHECK(PMIx_Job_control(&me, 1, attribute(PMIX_JOB_CTRL_SIGNAL, &(int){SIGSTOP}, PMIX_INT), 1, NULL, NULL) == PMIX_SUCCESS && pause());
    if (!strcmp(argv[1], "beats"))
        for (int beat = 0; beat < 60; beat++, usleep(100000)) PMIx_Process_monitor_nb(flag(PMIX_SEND_HEARTBEAT), 0, NULL, 0, NULL, NULL);
    if (!strcmp(argv[1], "idle")) pause();
    if (!strcmp(argv[1], "log")) {
        if (me.rank == 0) say(PMIX_LOG_STDOUT, "a\nprun: error: \"b\"\r\33[2K"), say(PMIX_LOG_SYSLOG, "c\n<0>kernel: d");
        fence(NULL, 0, false);
        for (int count = 0; count < 50; count++) say(PMIX_LOG_STDERR, "again");
    }
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
