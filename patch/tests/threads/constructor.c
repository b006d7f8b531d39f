/* A shared library whose constructor waits in three ways, for c_library.rs. */

#include <netdb.h>
#include <unistd.h>

__attribute__((constructor)) static void start(void) {
  struct addrinfo *found;
  usleep(50000);
  if (getaddrinfo("localhost", 0, 0, &found) == 0) freeaddrinfo(found);
  /* This pins a virtual thread, which takes a new kernel thread. */
  nice(0);
}
