#include "source/nic_clock.hpp"

#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/sockios.h>

#include <algorithm>
#include <ctime>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "source/interface_request.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

ArrivalBounds ArrivalBounds::since(Time not_before) {
  const Duration day = std::chrono::system_clock::now().time_since_epoch();
  return {day - (now() - not_before), day};
}

Duration NicClock::tai_offset() {
  timespec tai{};
  clock_gettime(CLOCK_TAI, &tai);
  const auto ahead = std::chrono::round<std::chrono::seconds>(
      std::chrono::seconds(tai.tv_sec) + Duration(tai.tv_nsec) -
      std::chrono::system_clock::now().time_since_epoch());
  return ahead > 0s ? ahead : 37s;
}

void NicClock::warn(Duration stamp, const ArrivalBounds& bounds) {
  if (!warnings_.due()) return;
  if (stamp == Duration::zero()) {
    return log::warn(
        "packets reach {} without the NIC's stamp, so times are the system's; have the NIC stamp "
        "every packet (`hwstamp_ctl -r 1`, and `hwts_filter full` for ptp4l)",
        origin_);
  }
  const Duration from_utc = stamp - bounds.latest;
  const Duration off = from_utc > tai_ / 2 ? from_utc - tai_ : from_utc;
  log::warn(
      "the NIC's clock for {} is {:.6f} s {} the system's, so times are the system's; keep the two "
      "together with ptp4l and phc2sys, or remove source.timestamps",
      origin_, in_seconds(std::chrono::abs(off)), off > 0s ? "ahead of" : "behind");
}

void FreeRunningClock::observe(Duration stamp, const ArrivalBounds& bounds) {
  // 200 ppm covers two oscillators, and the error of a rate that a driver has measured briefly.
  constexpr int kInverseDrift = 5000;
  if (stamp == Duration::zero()) return;
  const Duration at_most = bounds.latest - stamp;
  if (offset_) *offset_ += std::max(bounds.latest - observed_, Duration::zero()) / kInverseDrift;
  // If the packet would have arrived too early, one of the clocks has been set.
  if (!offset_ || *offset_ > at_most || stamp + *offset_ < bounds.earliest) offset_ = at_most;
  observed_ = bounds.latest;
}

Duration FreeRunningClock::time_of_day(Duration stamp, const ArrivalBounds& bounds) const {
  if (!offset_ || stamp == Duration::zero()) return bounds.latest;
  return std::min(std::max(stamp + *offset_, bounds.earliest), bounds.latest);
}

void require_nic_stamps(const std::string& interface) {
  const FileDescriptor probe = make_udp_socket(AF_INET);
  ethtool_ts_info abilities{.cmd = ETHTOOL_GET_TS_INFO};
  if (!ask_interface(probe, interface, SIOCETHTOOL, &abilities) ||
      (abilities.rx_filters & 1U << HWTSTAMP_FILTER_ALL) == 0) {
    reject(
        "source.timestamps: the NIC of {0} cannot stamp every packet (`ethtool -T {0}` lists no "
        "receive filter `all`); remove the key, to use the kernel's stamps",
        interface);
  }
  // The setting is the whole machine's, and ptp4l depends on it, so it is left to the user. If a
  // driver does not tell it, the first packet without a stamp does.
  hwtstamp_config setting{};
  if (ask_interface(probe, interface, SIOCGHWTSTAMP, &setting) &&
      setting.rx_filter != HWTSTAMP_FILTER_ALL) {
    reject(
        "source.timestamps: the NIC of {0} is not set to stamp every packet; run: sudo hwstamp_ctl "
        "-i {0} -t {1} -r 1, and give ptp4l `hwts_filter full`",
        interface, setting.tx_type);
  }
}

}  // namespace headrace
