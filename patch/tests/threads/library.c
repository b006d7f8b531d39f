/* A shared library with thread-locals of both kinds, for c_library.rs. */

#include <pthread.h>

static __thread int dynamic = 10;
static __thread int fixed __attribute__((tls_model("initial-exec"))) = 20;

/* Gives 1020 in a fresh thread, and 101 more at each call after that. */
int count(void) { return 100 * dynamic++ + fixed++; }

extern void *__dso_handle;
extern int __cxa_thread_atexit_impl(void (*)(void *), void *, void *);

static void set_to_one(void *flag) { *(int *)flag = 1; }

/* What a C++ compiler emits for a thread_local with a destructor. */
void set_at_thread_exit(int *flag) { __cxa_thread_atexit_impl(set_to_one, flag, &__dso_handle); }

static pthread_key_t key;

__attribute__((constructor)) static void make_key(void) { pthread_key_create(&key, set_to_one); }
__attribute__((destructor)) static void delete_key(void) { pthread_key_delete(key); }

/* The same through a key. */
void set_by_key(int *flag) { pthread_setspecific(key, flag); }

static void *exit_with_seven(void *unused) { pthread_exit((void *)7); }

int join_a_thread_that_exits(void) {
  pthread_t thread;
  void *result;
  pthread_create(&thread, 0, exit_with_seven, 0);
  pthread_join(thread, &result);
  return (long)result;
}
