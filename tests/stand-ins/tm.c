/* Stands in for PBS's TM library. It starts real processes on test hosts, and has the quirks that
 * OpenPBS was seen to have:
 *
 * - a node id is a line of the node file that PBS wrote, here `nodes`, and so a slot rather than a host;
 * - a task's id and status are written only by the poll that returns their event;
 * - events finish out of order, and a poll often has nothing yet;
 * - a program that cannot be executed spawns well, and ends with status 254;
 * - a task gets none of the caller's environment or streams.
 *
 * Each call is logged to tm.log.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../prm/bindings/tm.h"

enum { BAD_ENVIRONMENT = 17005, NOT_FOUND = 17006, NOT_IMPLEMENTED = 17004, BAD_INIT = 17007 };
enum kind { FINISHED, SPAWN, OBITUARY, KILL };
#define ROOM 1024

static struct event {
    enum kind kind;
    pid_t pid;
    void *late;
} events[ROOM];
static int last_event, nodes, polls;
static char hosts[ROOM][256];
static FILE *journal;

static int add(enum kind kind, pid_t pid, void *late, tm_event_t *event) {
    events[*event = ++last_event] = (struct event){kind, pid, late};
    return 0;
}

int tm_init(void *unused, struct tm_roots *roots) {
    (void)unused;
    if (journal) return BAD_INIT;
    if (!getenv("PBS_JOBCOOKIE")) return BAD_ENVIRONMENT;
    FILE *file = fopen("nodes", "re");
    while (fscanf(file, "%255s", hosts[nodes]) == 1) nodes++;
    *roots = (struct tm_roots){.own_task = 1, .nodes = nodes, .pool = -1};
    journal = fopen("tm.log", "ae");
    setlinebuf(journal);
    return 0;
}

int tm_spawn(int argc, char **argv, char **envp, tm_node_id node, tm_task_id *task, tm_event_t *event) {
    if (!journal) return BAD_INIT;
    if (node < 0 || node >= nodes) return NOT_FOUND;
    fprintf(journal, "spawn %d\n", node);
    pid_t pid = fork();
    if (pid == 0) {
        char *command[ROOM] = {"on-host", hosts[node]};
        memcpy(command + 2, argv, argc * sizeof *argv);
        if (envp && envp[0]) setenv("KEEP", envp[0], 1);
        int job_output = open("job.out", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
        dup2(job_output, 1);
        dup2(job_output, 2);
        execvp(command[0], command);
        _exit(127);
    }
    return add(SPAWN, pid, task, event);
}

int tm_obit(tm_task_id task, int *status, tm_event_t *event) {
    return task ? add(OBITUARY, task, status, event) : NOT_FOUND;
}

int tm_kill(tm_task_id task, int signal, tm_event_t *event) {
    if (!task) return NOT_FOUND;
    fprintf(journal, "kill %d\n", signal);
    kill(task, signal);
    /* A real task is no child of the caller, and so gets to clean up after the caller has gone. */
    waitid(P_PID, task, &(siginfo_t){0}, WEXITED | WNOWAIT);
    return add(KILL, task, NULL, event);
}

int tm_poll(tm_event_t must_be_zero, tm_event_t *finished, int wait, int *error) {
    if (must_be_zero || wait) return NOT_IMPLEMENTED;
    int pending = 0, status;
    *finished = 0;
    for (int number = last_event; number > 0; number--) {
        struct event *event = &events[number];
        if (event->kind == FINISHED) continue;
        if (!pending++ && polls++ % 3 == 0) return 0;
        if (event->kind == OBITUARY) {
            if (waitpid(event->pid, &status, WNOHANG) <= 0) continue;
            int code = WIFSIGNALED(status) ? 256 + WTERMSIG(status) : WEXITSTATUS(status);
            *(int *)event->late = code == 126 || code == 127 ? 254 : code;
        }
        if (event->kind == SPAWN) *(tm_task_id *)event->late = event->pid;
        event->kind = FINISHED;
        *finished = number;
        *error = 0;
        return 0;
    }
    return pending ? 0 : NOT_FOUND;
}

int tm_finalize(void) {
    fputs("finalize\n", journal);
    return 0;
}
