#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <vector>

#include "core/clock.hpp"
#include "source/packet/dissect.hpp"

namespace headrace {

/// Reassembles IP fragments, which may arrive in any order, into datagrams.
///
/// A datagram is returned only when its fragments cover it without a gap or an overlap. An exact
/// repeat of a fragment is ignored, and a fragment that conflicts with earlier ones ends their
/// datagram. An IPv4 id repeats after 65,536 datagrams, which takes a fast stream less than a
/// second, so a timeout alone could mix two datagrams. An incomplete datagram is therefore also
/// given up once kMaxLaterDatagrams others have begun. At most kMaxOpen are held, which bounds the
/// memory. Each datagram that is given up is reported through the callback.
class Defragmenter {
 public:
  static constexpr std::size_t kMaxOpen = 1024;
  static constexpr std::uint64_t kMaxLaterDatagrams = 4096;
  static constexpr Duration kTimeout = 5s;

  /// `given_up` gets the port of each datagram that is given up, or 0 if its first fragment never
  /// came.
  explicit Defragmenter(std::function<void(std::uint16_t)> given_up)
      : given_up_(std::move(given_up)) {}

  /// Returns the IP payload if this fragment completes it. The bytes are valid until the next call.
  std::optional<Bytes> add(const Dissected& ip_fragment, Bytes bytes, Time time);
  void give_up_before(Time time);

 private:
  static constexpr std::size_t kCompletedRemembered = 16;

  struct Key {
    std::array<std::byte, 32> hosts{};
    std::array<std::uint16_t, 3> vlans{};
    std::uint32_t id = 0;

    auto operator<=>(const Key&) const = default;
  };
  struct Partial {
    Key key;
    Time begun;
    std::uint64_t number;
    std::uint16_t port = 0;
    std::optional<std::size_t> size;
    std::vector<std::byte> bytes;
    // The end of each received range, by its start. No two overlap.
    std::map<std::size_t, std::size_t> ranges;
    std::size_t bytes_received = 0;
  };
  using Entry = std::list<Partial>::iterator;
  enum class Fit : std::uint8_t { fresh, repeat, conflict };

  static Fit fit(const Partial& partial, const Dissected& ip_fragment, Bytes bytes);
  Entry begin(const Key& key, Time time);
  void give_up(Entry entry);

  std::function<void(std::uint16_t)> given_up_;
  std::list<Partial> by_age_;
  std::map<Key, Entry> by_key_;
  std::deque<Key> recently_completed_;
  std::uint64_t begun_ = 0;
  std::vector<std::byte> whole_;
};

}  // namespace headrace
