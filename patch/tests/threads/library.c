/* A shared library with thread-locals of both kinds, for c_library.rs. */

static __thread int dynamic = 10;
static __thread int fixed __attribute__((tls_model("initial-exec"))) = 20;

/* Gives 1020 in a fresh thread, and 101 more at each call after that. */
int count(void) { return 100 * dynamic++ + fixed++; }

extern void *__dso_handle;
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);

static void set_to_one(void *flag) { *(int *)flag = 1; }

/* What a C++ compiler emits for a thread_local with a destructor. */
void set_at_thread_exit(int *flag) { __cxa_thread_atexit_impl(set_to_one, flag, &__dso_handle); }
