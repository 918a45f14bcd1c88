/* Wires a ring with no exchange of addresses: prun --instant-on -H n1:2,n2:2 ./wire
 * Build it with: cc wire.c -o wire $(pkg-config --cflags --libs pmix) */
#include <netdb.h>
#include <pmix.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "wire: cannot %s\n", what);
    exit(1);
}

/* The peer need not have started: its socket listens already. */
static int connect_to(const pmix_proc_t *peer) {
    pmix_value_t *value;
    require(PMIx_Get(peer, PMIX_FABRIC_ENDPT, NULL, 0, &value) == PMIX_SUCCESS, "get an endpoint without --instant-on");
    pmix_byte_object_t *bytes = &((pmix_endpoint_t *)value->data.darray->array)->endpt;

    /* 10.0.0.1:4000, or [fd00::1]:4000 */
    char *text = strndup(bytes->bytes, bytes->size), *port = strrchr(text, ':');
    *port++ = '\0';
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICHOST}, *found;
    require(getaddrinfo(strtok(text, "[]"), port, &hints, &found) == 0, "read the endpoint");
    int next = socket(found->ai_family, SOCK_STREAM, 0);
    require(connect(next, found->ai_addr, found->ai_addrlen) == 0, "connect");
    freeaddrinfo(found);
    free(text);
    return next;
}

int main(void) {
    pmix_proc_t me, peer;
    require(PMIx_Init(&me, NULL, 0) == PMIX_SUCCESS, "reach prun");
    uint32_t size = atoi(getenv("PRUN_SIZE")), token = 0;
    PMIX_LOAD_PROCID(&peer, me.nspace, (me.rank + 1) % size);
    int next = connect_to(&peer), previous = accept(atoi(getenv("PRUN_LISTEN_FD")), NULL, NULL);

    /* Each rank adds one to the token, on its way from rank 0 back to rank 0. */
    if (me.rank > 0) require(recv(previous, &token, sizeof token, MSG_WAITALL) == sizeof token, "receive");
    require(token++ == me.rank && write(next, &token, sizeof token) == sizeof token, "pass the token on");
    if (me.rank == 0) {
        require(recv(previous, &token, sizeof token, MSG_WAITALL) == sizeof token, "receive");
        printf("wired: ranks=%u\n", token);
    }
    return PMIx_Finalize(NULL, 0) != PMIX_SUCCESS;
}
