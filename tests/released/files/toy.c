/* A plug-in for a made-up scheduler. Its jobs have TOY_NODES, such as "n[1-2]", and TOY_SLOTS.
 * `$TOY_EXEC HOST PROGRAM ARGS...` runs a program on one of those nodes.
 *
 *     cc -shared -fPIC -I prm examples/plugin/toy.c -o prun_prm_toy.so
 *     prun --mca pdl_dlopen_path . ./app
 */
#include <stdlib.h>

#include <prun_prm.h>

static void allocation(struct prun_sink *sink) {
    const char *nodes = getenv("TOY_NODES"), *slots = getenv("TOY_SLOTS");
    if (!nodes) return;
    if (!slots || !getenv("TOY_EXEC"))
        sink->fail(sink, "TOY_NODES is set, but TOY_SLOTS or TOY_EXEC is not");
    else
        sink->host(sink, nodes, atoi(slots));
}

static void command(struct prun_sink *sink, const char *host) {
    sink->word(sink, getenv("TOY_EXEC"));
    sink->word(sink, host);
}

const struct prun_prm prun_prm = {PRUN_PRM_ABI, allocation, command};
