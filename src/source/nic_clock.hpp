// Turns the stamps of a NIC's clock into times of day, as the kernel's stamps are.
#pragma once

#include <optional>
#include <string>

#include "core/clock.hpp"

namespace headrace {

/// The times of day between which a packet has reached the host, by the system's clock.
struct ArrivalBounds {
  /// The bounds for a packet that is read now, and that was not yet there at `not_before`.
  static ArrivalBounds since(Time not_before);

  Duration earliest;
  Duration latest;
};

/// A NIC's clock that PTP keeps at the time of day, in UTC or in TAI. Nothing proves that it still
/// does, so each stamp is compared with the system's clock.
class NicClock {
 public:
  /// The longest that a packet is believed to take from the NIC to the kernel.
  static constexpr Duration kMaxDelay = 10ms;

  /// How far TAI is ahead of UTC, as the kernel has been told, or else as it has been since 2017.
  static Duration tai_offset();

  /// `origin` names the source in warnings.
  explicit NicClock(std::string origin, Duration tai = tai_offset())
      : origin_(std::move(origin)), tai_(tai) {}

  /// Returns the stamp in UTC. If it is 0, which stands for none, or if the packet cannot have
  /// arrived then, it warns and returns nothing.
  std::optional<Duration> time_of_day(Duration stamp, const ArrivalBounds& bounds) {
    for (const Duration utc : {stamp - tai_, stamp}) {
      if (utc >= bounds.earliest - kMaxDelay && utc <= bounds.latest) return utc;
    }
    warn(stamp, bounds);
    return std::nullopt;
  }
  void warn_of_no_stamp() { warn({}, {}); }

 private:
  void warn(Duration stamp, const ArrivalBounds& bounds);

  std::string origin_;
  Duration tai_;
  Ticker warnings_{60s};
};

/// A NIC's clock that starts anywhere and drifts. No packet is read before it arrives, so the least
/// difference between a read and its stamp is the best estimate of the offset between the clocks.
/// The estimate rises as fast as the clocks may drift apart, until a prompt read lowers it again.
class FreeRunningClock {
 public:
  /// Takes the newest stamp of a read, before any of its stamps is converted.
  void observe(Duration stamp, const ArrivalBounds& bounds);
  /// The result lies within the bounds, whatever the stamp. A stamp of 0 gives the time of the
  /// read.
  [[nodiscard]] Duration time_of_day(Duration stamp, const ArrivalBounds& bounds) const;

 private:
  std::optional<Duration> offset_;
  Duration observed_{};
};

/// Throws InputError, with the fix, unless the interface's NIC stamps every packet that it
/// receives.
void require_nic_stamps(const std::string& interface);

}  // namespace headrace
