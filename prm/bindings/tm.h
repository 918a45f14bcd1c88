/* The part of the TM interface that prun calls. OpenPBS and Torque agree on its binary form. */

typedef int tm_node_id;
typedef int tm_event_t;
typedef unsigned int tm_task_id;

struct tm_roots {
    tm_task_id own_task, parent_task;
    int nodes, tasks, pool;
    tm_task_id *task_list;
};

int tm_init(void *unused, struct tm_roots *roots);
/* `task` is written by the tm_poll that returns `event`. */
int tm_spawn(int argc, char **argv, char **envp, tm_node_id node, tm_task_id *task, tm_event_t *event);
/* So is `status`: an exit code, or 256 plus a signal. */
int tm_obit(tm_task_id task, int *status, tm_event_t *event);
int tm_kill(tm_task_id task, int signal, tm_event_t *event);
int tm_poll(tm_event_t must_be_zero, tm_event_t *finished, int wait, int *error);
int tm_finalize(void);
