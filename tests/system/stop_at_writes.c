// A preloaded library that stops the process after each step that changes a file, so that a test
// can see all that a kill could leave. A kill can interrupt a write between two pages.
#define _GNU_SOURCE
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static long stopping(long result) {
  if (result >= 0) raise(SIGSTOP);
  return result;
}

ssize_t pwrite(int fd, const void* buf, size_t n, off_t offset) {
  const size_t rest_of_page = 4096 - offset % 4096;
  const size_t part = n < rest_of_page ? n : rest_of_page;
  return stopping(syscall(SYS_pwrite64, fd, buf, part, offset));
}

ssize_t pwrite64(int fd, const void* buf, size_t n, off_t offset) {
  return pwrite(fd, buf, n, offset);
}

int linkat(int fromfd, const char* from, int tofd, const char* to, int flags) {
  return (int)stopping(syscall(SYS_linkat, fromfd, from, tofd, to, flags));
}
