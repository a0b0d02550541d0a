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

/// Joins the pieces of datagrams that IP has split. An IPv4 id comes round again after 65,536
/// datagrams, so pieces are given up well before that, by count as well as by time.
class Defragmenter {
 public:
  static constexpr std::size_t kMaxOpen = 1024;
  static constexpr std::uint64_t kMaxLaterDatagrams = 4096;  ///< In later datagrams.
  static constexpr Duration kTimeout = 5s;

  /// `given_up` gets each such datagram's port, or 0 if its first piece never came.
  explicit Defragmenter(std::function<void(std::uint16_t)> given_up)
      : given_up_(std::move(given_up)) {}

  /// The whole, if this was the last piece lacking. It is valid until the next call.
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
    std::map<std::size_t, std::size_t> ranges;  // From start to end; none overlap.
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
