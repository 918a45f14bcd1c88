/* Ends the program, naming the rank and the line, unless a condition holds. */
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                   \
    do {                                                                                   \
        if (!(condition)) {                                                                \
            fprintf(stderr, "rank %s, line %d: %s\n", getenv("PRUN_RANK"), __LINE__, #condition); \
            exit(1);                                                                       \
        }                                                                                  \
    } while (0)
