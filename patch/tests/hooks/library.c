/* A C library that knows nothing of withy. It is built with _FORTIFY_SOURCE, so its calls on
   buffers of a known size go to glibc's __*_chk functions. */
#define _GNU_SOURCE
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sys/socket.h>
#include <unistd.h>

/* Waits for `len` bytes on `fd`, or polls `len` entries, in one of five ways. Gives the call's
   result, or minus errno. */
long await_input(int way, int fd, size_t len) {
    char buffer[4];
    struct pollfd entries[1] = {{.fd = fd, .events = POLLIN}};
    long result = way == 0 ? read(fd, buffer, len)
                : way == 1 ? recv(fd, buffer, len, 0)
                : way == 2 ? recvfrom(fd, buffer, len, 0, NULL, NULL)
                : way == 3 ? poll(entries, len, -1)
                           : ppoll(entries, len, NULL, NULL);
    return result < 0 ? -errno : result;
}

static void *read_for_ever(void *fd) {
    return (void *)await_input(0, *(int *)fd, 1);
}

/* Says whether a thread that reads the silent `fd` can be cancelled. */
int can_cancel_reader(int fd) {
    pthread_t thread;
    void *result = NULL;
    return pthread_create(&thread, NULL, read_for_ever, &fd) == 0 && pthread_cancel(thread) == 0
        && pthread_join(thread, &result) == 0 && result == PTHREAD_CANCELED;
}
