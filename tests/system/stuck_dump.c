// A preloaded library that makes the writes of dumps wait while the file `stuck` exists.
#define _GNU_SOURCE
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite(int fd, const void* buf, size_t n, off_t offset) {
  char thread[16] = "";
  prctl(PR_GET_NAME, thread);
  while (strcmp(thread, "hr-dump") == 0 && access("stuck", F_OK) == 0) usleep(1000);
  return syscall(SYS_pwrite64, fd, buf, n, offset);
}

ssize_t pwrite64(int fd, const void* buf, size_t n, off_t offset) {
  return pwrite(fd, buf, n, offset);
}
