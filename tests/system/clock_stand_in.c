// Preloaded, this stands in for clocks that a test cannot have. With $NIC_FILTER, every NIC can
// stamp packets, and is set to that receive filter. With $NIC_AHEAD, it stamps each datagram so
// many nanoseconds after the kernel. With $STEP_FILE, the time of day is an hour later once that
// file exists.
#define _GNU_SOURCE
#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(concurrency-mt-unsafe): nothing changes the environment.

int ioctl(int descriptor, unsigned long what, void* argument) {
  const char* const filter = getenv("NIC_FILTER");
  const struct ifreq* const request = argument;
  if (filter != NULL && what == SIOCGHWTSTAMP) {
    *(struct hwtstamp_config*)request->ifr_data =
        (struct hwtstamp_config){0, HWTSTAMP_TX_ON, (int)strtol(filter, NULL, 10)};
    return 0;
  }
  if (filter != NULL && what == SIOCETHTOOL && *(__u32*)request->ifr_data == ETHTOOL_GET_TS_INFO) {
    ((struct ethtool_ts_info*)request->ifr_data)->rx_filters = 1U << HWTSTAMP_FILTER_ALL;
    return 0;
  }
  return (int)syscall(SYS_ioctl, descriptor, what, argument);
}

int recvmmsg(int fd, struct mmsghdr* messages, unsigned vlen, int flags, struct timespec* tmo) {
  const size_t room = messages[0].msg_hdr.msg_controllen;
  const int result = (int)syscall(SYS_recvmmsg, fd, messages, vlen, flags, tmo);
  const char* const ahead = getenv("NIC_AHEAD");
  int asked = 0;
  socklen_t size = sizeof asked;
  if (result <= 0 || ahead == NULL ||
      getsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &asked, &size) != 0 ||
      (asked & SOF_TIMESTAMPING_RAW_HARDWARE) == 0) {
    return result;
  }
  for (int i = 0; i < result; ++i) {
    struct msghdr* const header = &messages[i].msg_hdr;
    struct timespec stamps[3] = {0};
    for (struct cmsghdr* part = CMSG_FIRSTHDR(header); part != NULL;
         part = CMSG_NXTHDR(header, part)) {
      if (part->cmsg_level == SOL_SOCKET && part->cmsg_type == SO_TIMESTAMPNS)
        memcpy(&stamps[2], CMSG_DATA(part), sizeof stamps[2]);
    }
    const long long time =
        stamps[2].tv_sec * 1000000000LL + stamps[2].tv_nsec + strtoll(ahead, NULL, 10);
    stamps[2] = (struct timespec){time / 1000000000, time % 1000000000};
    if (header->msg_controllen + CMSG_SPACE(sizeof stamps) > room) abort();
    struct cmsghdr* const added =
        (struct cmsghdr*)((char*)header->msg_control + header->msg_controllen);
    *added = (struct cmsghdr){CMSG_LEN(sizeof stamps), SOL_SOCKET, SO_TIMESTAMPING};
    memcpy(CMSG_DATA(added), stamps, sizeof stamps);
    header->msg_controllen += CMSG_SPACE(sizeof stamps);
  }
  return result;
}

int clock_gettime(clockid_t clock_id, struct timespec* tp) {
  const int result = (int)syscall(SYS_clock_gettime, clock_id, tp);
  const char* const file = getenv("STEP_FILE");
  if (clock_id == CLOCK_REALTIME && file != NULL && access(file, F_OK) == 0) tp->tv_sec += 3600;
  return result;
}

// NOLINTEND(concurrency-mt-unsafe)
