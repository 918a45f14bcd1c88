/* MPI beyond one fixed world. The first argument names what is done, and rank 0 prints "ok".
 *
 *   spawn [KEY VALUE]   spawns two programs with this info, and merges with them
 *   connect             the even ranks accept, under a published name, and the odd ones connect
 *   sessions            makes a communicator of all ranks, with no MPI_Init
 *   shrink              the last rank is killed, and the others go on without it
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#if OMPI_MAJOR_VERSION >= 5
#include <mpi-ext.h>
#endif

#include "check.h"

static int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

/* Checks that all members are there, and returns how many they are. */
static int count(MPI_Comm comm) {
    int size, sum, own = rank_in(comm) + 1;
    MPI_Comm_size(comm, &size);
    CHECK(MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS && sum == size * (size + 1) / 2);
    return size;
}

static int merge(MPI_Comm *other, int is_high) {
    MPI_Comm all;
    MPI_Intercomm_merge(*other, is_high, &all);
    int size = count(all);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(other);
    return size;
}

static void spawn(char **argv) {
    MPI_Comm children;
    MPI_Info info;
    MPI_Info_create(&info);
    if (argv[2]) MPI_Info_set(info, argv[2], argv[3]);
    char *path = realpath(argv[0], NULL), **arguments[] = {(char *[]){"child", "a b", NULL}, (char *[]){"child", "c", NULL}};
    MPI_Comm_spawn_multiple(2, (char *[]){path, path}, arguments, (int[]){1, 1}, (MPI_Info[]){info, info}, 0,
                            MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    CHECK(merge(&children, 0) == count(MPI_COMM_WORLD) + 2);
}

static void child(char **argv) {
    MPI_Comm parent;
    char host[64], directory[256];
    MPI_Comm_get_parent(&parent);
    CHECK(parent != MPI_COMM_NULL && count(MPI_COMM_WORLD) == 2 && !gethostname(host, sizeof host));
    printf("child %s on %s in %s with %s\n", argv[2], host, getcwd(directory, sizeof directory), getenv("A"));
    merge(&parent, 1);
}

static void meet(void) {
    MPI_Comm half, other;
    char port[MPI_MAX_PORT_NAME] = "";
    int rank = rank_in(MPI_COMM_WORLD);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    if (rank == 0) {
        MPI_Open_port(MPI_INFO_NULL, port);
        MPI_Publish_name("service", MPI_INFO_NULL, port);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 1) MPI_Lookup_name("service", MPI_INFO_NULL, port);
    (rank % 2 ? MPI_Comm_connect : MPI_Comm_accept)(port, MPI_INFO_NULL, 0, half, &other);
    CHECK(merge(&other, rank % 2) == count(MPI_COMM_WORLD));
    if (rank == 0) MPI_Unpublish_name("service", MPI_INFO_NULL, port);
}

#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
static int sessions(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "test", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    int size = count(comm);
    if (rank_in(comm) == 0) printf("ok %d\n", size);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    return MPI_Session_finalize(&session);
}
#define HAS_SESSIONS
#endif

#if OMPI_MAJOR_VERSION >= 5
static void shrink(void) {
    MPI_Comm survivors;
    int size = count(MPI_COMM_WORLD);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank_in(MPI_COMM_WORLD) == size - 1) raise(SIGKILL);
    CHECK(MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) != MPI_SUCCESS);
    MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    CHECK(count(survivors) == size - 1);
}
#endif

int main(int argc, char **argv) {
#ifdef HAS_SESSIONS
    if (!strcmp(argv[1], "sessions")) return sessions();
#endif
    MPI_Init(&argc, &argv);
    if (!strcmp(argv[1], "spawn")) spawn(argv);
    else if (!strcmp(argv[1], "child")) child(argv);
    else if (!strcmp(argv[1], "connect")) meet();
#if OMPI_MAJOR_VERSION >= 5
    else if (!strcmp(argv[1], "shrink")) shrink();
#endif
    else CHECK(!"this library has that");
    if (rank_in(MPI_COMM_WORLD) == 0 && strcmp(argv[1], "child")) puts("ok");
    return MPI_Finalize();
}
