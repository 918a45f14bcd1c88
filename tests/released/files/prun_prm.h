/* The ABI through which a site adds a resource manager to prun.
 *
 * A plug-in is a shared library named prun_prm_NAME.so that defines `prun_prm`. Its functions run
 * inside the launcher. They must not start threads or processes. prun copies each string at once.
 */
#ifndef PRUN_PRM_H
#define PRUN_PRM_H

#include <stdint.h>

#define PRUN_PRM_ABI 1

/* Where a function's answers go. Pass the sink back as the first argument. */
struct prun_sink {
    /* Adds slots on a host. The name may have ranges, as in "n[1-4]". */
    void (*host)(struct prun_sink *sink, const char *name, uint32_t slots);
    /* Adds a word to a command. */
    void (*word)(struct prun_sink *sink, const char *word);
    /* Ends the launch with this message, which should name the variable or file at fault. */
    void (*fail)(struct prun_sink *sink, const char *message);
};

struct prun_prm {
    uint32_t abi; /* PRUN_PRM_ABI */
    /* Answers with `host` or `fail`. Outside the manager's jobs it gives no answer. */
    void (*allocation)(struct prun_sink *sink);
    /* Answers with `word`: the command that runs a program on `host`, and stays while it runs. prun
     * appends the program and its arguments, which must arrive unchanged. */
    void (*command)(struct prun_sink *sink, const char *host);
};

extern const struct prun_prm prun_prm;

#endif
