/* crashes HOW: crashes in the named way. With WITH_MPI it is an MPI program whose rank 1 crashes. */
#include <assert.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

static int *volatile nowhere;
static volatile int is_true = 1;
static sigjmp_buf recovery;

static void *store(void *unused) {
  *nowhere = 1; /* the store */
  return unused;
}

static void give_up(void) {
  abort(); /* the abort */
}

static void *recurse(void *outer) {
  char local[256];
  if (is_true) recurse(local); /* the recursion */
  return outer;
}

static void do_nothing(int number) { (void)number; }

static void recover(int number) { siglongjmp(recovery, number); }

static void in_thread(void *(*function)(void *)) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, NULL);
  pthread_join(thread, NULL);
}

/* Exits with 0 as soon as the file "tracing" exists. */
static void outrun_thread(void) {
  pthread_t thread;
  pthread_create(&thread, NULL, store, NULL);
  while (access("tracing", F_OK) != 0) usleep(1000);
  _exit(0);
}

static void survive(void) {
  struct sigaction action = {.sa_handler = recover}, old;
  sigaction(SIGSEGV, &action, &old);
  assert(old.sa_handler == SIG_DFL);
  for (volatile int i = 0; i < 1000; i++)
    if (!sigsetjmp(recovery, 1)) store(NULL);
  assert(signal(SIGSEGV, SIG_DFL) == recover);
  assert(signal(SIGABRT, do_nothing) == SIG_DFL);
  raise(SIGABRT);
  puts("survived");
}

int main(int argc, char **argv) {
  const char *how = argv[1];
#ifdef WITH_MPI
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  /* Inside the library, the others could notice the crash and abort before prun hears of it. */
  if (rank != 1) pause();
#endif
  if (!strcmp(how, "handled-abort")) signal(SIGABRT, do_nothing);
  if (!strcmp(how, "handled-once"))
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = do_nothing, .sa_flags = SA_RESETHAND}, NULL);
  if (!strcmp(how, "store") || !strcmp(how, "handled-once")) store(NULL);
  if (!strcmp(how, "abort") || !strcmp(how, "handled-abort")) give_up();
  if (!strcmp(how, "handled-overflow")) signal(SIGSEGV, _exit);
  if (!strcmp(how, "overflow") || !strcmp(how, "handled-overflow")) recurse(NULL);
  if (!strcmp(how, "thread")) in_thread(store);
  if (!strcmp(how, "thread-overflow")) in_thread(recurse);
  if (!strcmp(how, "outrun")) outrun_thread();
  if (!strcmp(how, "survive")) survive();
  return argc > 2 ? atoi(argv[2]) : 0;
}
