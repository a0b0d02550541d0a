#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "core/datagram.hpp"

namespace headrace {

/// A datagram that `headrace inspect` has kept.
struct Sample {
  /// A search for an unknown header and trailer looks at this much of each end.
  static constexpr std::size_t kHeadBytes = 512;
  static constexpr std::size_t kTailBytes = 32;

  explicit Sample(const Datagram& datagram)
      : head(datagram.head.begin(), datagram.head.end()),
        size(datagram.size),
        flow(datagram.flow),
        port(datagram.flow.port),
        time(datagram.time) {
    std::ranges::reverse_copy(datagram.head.last(std::min<std::size_t>(size, kTailBytes)),
                              tail.begin());
    const auto hash = [](Bytes bytes) {
      return std::hash<std::string_view>()(
          {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
    };
    digest = hash(Bytes(head).first(std::min(head.size(), kHeadBytes))) + 31 * hash(tail) + size;
  }

  std::vector<std::byte> head;               ///< All of the datagram.
  std::array<std::byte, kTailBytes> tail{};  ///< In reverse order: the last byte comes first.
  std::uint32_t size;
  Flow flow;
  std::uint16_t port;
  Time time;
  /// A hash of the size and both ends. Datagrams with the same digest are taken for copies.
  std::uint64_t digest = 0;
};

/// One stream's samples, in the order of their arrival.
using Samples = std::vector<const Sample*>;

/// Counts how often each value occurs, with weights.
template <typename T>
class ValueCounts {
 public:
  void add(const T& value, std::uint64_t weight = 1) { weights_[value] += weight; }

  /// The value of greatest weight, or the lowest of several such. It is `T{}` if there is none.
  [[nodiscard]] T mode() const {
    const auto greatest =
        std::ranges::max_element(weights_, {}, [](const auto& entry) { return entry.second; });
    return greatest == weights_.end() ? T{} : greatest->first;
  }
  [[nodiscard]] std::uint64_t weight(const T& value) const {
    const auto found = weights_.find(value);
    return found == weights_.end() ? 0 : found->second;
  }
  [[nodiscard]] const std::map<T, std::uint64_t>& all() const { return weights_; }

 private:
  std::map<T, std::uint64_t> weights_;
};

inline double fraction(std::size_t part, std::size_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

/// The samples that pass the test, if they hold nearly all of the bytes. Otherwise there are none.
template <typename Test>
Samples matching_majority(const Samples& samples, Test passes) {
  Samples passed;
  std::size_t bytes = 0;
  std::size_t all_bytes = 0;
  for (const Sample* sample : samples) {
    all_bytes += sample->size;
    if (!passes(*sample)) continue;
    passed.push_back(sample);
    bytes += sample->size;
  }
  return fraction(bytes, all_bytes) >= 0.8 ? passed : Samples();
}

}  // namespace headrace
