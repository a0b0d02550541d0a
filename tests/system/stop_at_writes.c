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

ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  const size_t rest_of_page = 4096 - offset % 4096;
  const size_t part = size < rest_of_page ? size : rest_of_page;
  return stopping(syscall(SYS_pwrite64, file, bytes, part, offset));
}

ssize_t pwrite64(int file, const void* bytes, size_t size, off_t offset) {
  return pwrite(file, bytes, size, offset);
}

int linkat(int from_folder, const char* from, int to_folder, const char* to, int flags) {
  return stopping(syscall(SYS_linkat, from_folder, from, to_folder, to, flags));
}
