/* The library that --stack-traces preloads into ranks.
 *
 * It replaces the default action of the signals of a crash. The new action tells the daemon, waits
 * until the daemon has taken the stack, and then lets the process die of the signal.
 *
 * The program's own handlers work as before. The program must not see ours, because libraries install
 * theirs only over the default action. So this library also stands in for sigaction and signal. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

/* The longest wait for the daemon, whose own limit for stacks is shorter. */
#define WAIT_MS 30000
/* The program's handlers may run on this stack too. Its pages cost nothing until they are used. */
#define SIGNAL_STACK_SIZE (256 << 10)

/* The same list as in protocol/src/crash.rs. */
static const int crash_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGSYS};

static struct sockaddr_un daemon_address = {.sun_family = AF_UNIX};
static uint32_t rank;
static int is_off;
/* The program's actions, for those signals that go through prun_handle_for_program. */
static struct sigaction program_actions[NSIG];

/* Declares `next` as the function that one of ours stands in for. */
#define FIND_NEXT(name) \
  static __typeof__(name) *next; \
  if (!next) next = (__typeof__(name) *)dlsym(RTLD_NEXT, #name)

static int real_sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  FIND_NEXT(sigaction);
  return next(number, action, old);
}

static int is_caught(int number) {
  for (size_t i = 0; i < sizeof crash_signals / sizeof *crash_signals; i++)
    if (crash_signals[i] == number) return !is_off;
  return 0;
}

/* Unlike atoi, this may be called in a signal handler. */
static uint32_t parse_number(const char *text) {
  uint32_t number = 0;
  while (*text >= '0' && *text <= '9') number = number * 10 + (uint32_t)(*text++ - '0');
  return number;
}

/* The daemon closes the connection when it has the stack. So does its death. */
static void wait_for_stack_trace(int number) {
  uint32_t notice[] = {rank, (uint32_t)number, (uint32_t)syscall(SYS_gettid)};
  int link = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (link < 0) return;
  if (connect(link, (struct sockaddr *)&daemon_address, sizeof daemon_address) == 0) {
    /* Under Yama only the rank itself has allowed the daemon to trace it, and not a script's child. */
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(link, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0)
      prctl(PR_SET_PTRACER, (unsigned long)peer.pid);
    struct pollfd end = {.fd = link, .events = POLLIN};
    if (send(link, notice, sizeof notice, MSG_NOSIGNAL) > 0)
      while (poll(&end, 1, WAIT_MS) < 0 && errno == EINTR) {}
  }
  close(link);
}

/* Other threads must not go on, or even exit with 0, after the crash. The signal makes them wait. */
static void signal_other_threads(int number) {
  _Alignas(struct dirent64) char entries[512];
  int directory = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
  long length;
  while ((length = syscall(SYS_getdents64, directory, entries, sizeof entries)) > 0) {
    for (long at = 0; at < length; at += ((struct dirent64 *)(entries + at))->d_reclen) {
      long thread = parse_number(((struct dirent64 *)(entries + at))->d_name);
      if (thread && thread != syscall(SYS_gettid)) syscall(SYS_tgkill, getpid(), thread, number);
    }
  }
  close(directory);
}

/* The daemon finds the two handlers in a stack by the start of their names. */
static void prun_handle_crash(int number, siginfo_t *info, void *context) {
  (void)context;
  /* This is a process id and not a flag, because a child of vfork shares it. */
  static pid_t crashed;
  pid_t self = getpid();
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
  if (__atomic_exchange_n(&crashed, self, __ATOMIC_SEQ_CST) != self) {
    signal_other_threads(number);
    wait_for_stack_trace(number);
  } else {
    while (poll(NULL, 0, 2 * WAIT_MS) < 0 && errno == EINTR) {}
  }
  /* The signal arrives again when this handler has returned. So a core file shows the place and the
   * address of the crash. */
  real_sigaction(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  if (syscall(SYS_rt_tgsigqueueinfo, self, syscall(SYS_gettid), number, info) != 0) raise(number);
}

/* Whether the interrupted code has left no room for a handler on its stack. */
static int has_overflowed(const ucontext_t *context) {
#if defined(__x86_64__)
  uintptr_t pointer = (uintptr_t)context->uc_mcontext.gregs[REG_RSP];
#elif defined(__aarch64__)
  uintptr_t pointer = context->uc_mcontext.sp;
#elif defined(__powerpc64__)
  uintptr_t pointer = context->uc_mcontext.gp_regs[1];
#else
  uintptr_t pointer = (uintptr_t)&context; /* This is never an overflow. */
#endif
  /* The call changes nothing, since its first argument is invalid. It reads the address first. */
  int error = errno;
  int is_unreadable = syscall(SYS_rt_sigprocmask, -1, pointer - 1024, NULL, 8) != 0 && errno == EFAULT;
  errno = error;
  return is_unreadable;
}

static int set_action(int number, const struct sigaction *action, struct sigaction *old);

static void prun_handle_for_program(int number, siginfo_t *info, void *context) {
  struct sigaction action = program_actions[number];
  /* Without us the kernel could not have called the handler, and would have ended the process. */
  if (number == SIGSEGV && !(action.sa_flags & SA_ONSTACK) && context && has_overflowed(context)) {
    sigfillset(&action.sa_mask);
    sigprocmask(SIG_BLOCK, &action.sa_mask, NULL);
    prun_handle_crash(number, info, context);
    return;
  }
  if (action.sa_flags & SA_RESETHAND)
    set_action(number, &(struct sigaction){.sa_handler = SIG_DFL}, NULL);
  if (action.sa_flags & SA_SIGINFO) action.sa_sigaction(number, info, context);
  else action.sa_handler(number);
  /* If a handler returns into abort(), the C library ends the process without calling our sigaction.
   * So the stack is taken now. It is shown only if the process does die of the signal. */
  int error = errno;
  sigset_t pending;
  if (is_caught(number) && number == SIGABRT && info && info->si_code == SI_TKILL &&
      sigpending(&pending) == 0 && !sigismember(&pending, number))
    wait_for_stack_trace(number);
  errno = error;
}

static int set_action(int number, const struct sigaction *action, struct sigaction *old) {
  if (number <= 0 || number >= NSIG) return real_sigaction(number, action, old);
  struct sigaction ours, earlier = program_actions[number];
  if (action && is_caught(number) && action->sa_handler != SIG_IGN) {
    /* A handler that runs once, or is not told the address, can only report a crash. It is called
     * through ours, which also notices a stack overflow. Other handlers, such as a JVM's, may be part
     * of the normal run, and are installed as they are. */
    int only_reports = (action->sa_flags & SA_RESETHAND) || !(action->sa_flags & SA_SIGINFO);
    ours = *action;
    if (action->sa_handler == SIG_DFL) {
      ours.sa_sigaction = prun_handle_crash;
      ours.sa_flags = SA_SIGINFO | SA_ONSTACK;
      sigfillset(&ours.sa_mask);
    } else if (only_reports || number == SIGABRT) {
      program_actions[number] = *action;
      ours.sa_sigaction = prun_handle_for_program;
      ours.sa_flags &= ~SA_RESETHAND;
      ours.sa_flags |= SA_SIGINFO | (number == SIGSEGV ? SA_ONSTACK : 0);
    }
    action = &ours;
  }
  if (real_sigaction(number, action, old) != 0) return -1;
  if (old && old->sa_sigaction == prun_handle_crash) *old = (struct sigaction){.sa_handler = SIG_DFL};
  if (old && old->sa_sigaction == prun_handle_for_program) *old = earlier;
  return 0;
}

static sighandler_t set_handler(int number, sighandler_t handler, int flags) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = flags}, old;
  return set_action(number, &action, &old) == 0 ? old.sa_handler : SIG_ERR;
}

int sigaction(int number, const struct sigaction *action, struct sigaction *old) {
  return set_action(number, action, old);
}

sighandler_t signal(int number, sighandler_t handler) {
  FIND_NEXT(signal);
  return is_caught(number) ? set_handler(number, handler, SA_RESTART) : next(number, handler);
}

/* This is what `signal` means in a program that was compiled with -std=c99 or the like. */
sighandler_t __sysv_signal(int number, sighandler_t handler) {
  return set_handler(number, handler, SA_RESETHAND | SA_NODEFER);
}

/* After a stack overflow a handler needs another stack. Returns NULL if the thread has one already. */
static void *add_signal_stack(void) {
  stack_t stack;
  if (sigaltstack(NULL, &stack) != 0 || !(stack.ss_flags & SS_DISABLE)) return NULL;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_STACK | MAP_NORESERVE;
  void *memory = mmap(NULL, SIGNAL_STACK_SIZE, PROT_READ | PROT_WRITE, flags, -1, 0);
  if (memory == MAP_FAILED) return NULL;
  sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_SIZE}, NULL);
  return memory;
}

/* If the stack is no longer in place, a sanitizer may have freed it. */
static void remove_signal_stack(void *memory) {
  stack_t stack;
  if (sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, &stack) != 0) return;
  if (stack.ss_sp == memory) munmap(memory, SIGNAL_STACK_SIZE);
  else sigaltstack(&stack, NULL);
}

static pthread_key_t signal_stack_key;
static int has_key;

struct thread_start {
  void *(*function)(void *);
  void *argument;
};

static void *start_thread_with_signal_stack(void *pointer) {
  struct thread_start start = *(struct thread_start *)pointer;
  free(pointer);
  pthread_setspecific(signal_stack_key, add_signal_stack());
  return start.function(start.argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*function)(void *),
                   void *argument) {
  FIND_NEXT(pthread_create);
  struct thread_start *start = has_key ? malloc(sizeof *start) : NULL;
  if (!start) return next(thread, attributes, function, argument);
  *start = (struct thread_start){function, argument};
  int error = next(thread, attributes, start_thread_with_signal_stack, start);
  if (error) free(start);
  return error;
}

/* Without this, AddressSanitizer refuses to run when another library is loaded before it. */
const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

__attribute__((constructor)) static void start(void) {
  const char *path = getenv("PRUN_CRASH_SOCKET"), *number = getenv("PRUN_RANK");
  const char *preloaded = getenv("LD_PRELOAD");
  /* valgrind prints the stack itself, and a debugger would see only valgrind's own. */
  is_off = !path || !number || (preloaded && strstr(preloaded, "vgpreload"));
  if (is_off) return;
  strncpy(daemon_address.sun_path, path, sizeof daemon_address.sun_path - 1);
  rank = parse_number(number);
  add_signal_stack();
  has_key = pthread_key_create(&signal_stack_key, remove_signal_stack) == 0;
  for (size_t i = 0; i < sizeof crash_signals / sizeof *crash_signals; i++) {
    struct sigaction action;
    if (real_sigaction(crash_signals[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
      set_action(crash_signals[i], &action, NULL);
  }
}
