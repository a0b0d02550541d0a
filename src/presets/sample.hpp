#pragma once

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <vector>

#include "core/datagram.hpp"

namespace headrace::inspect {

/// Both ends of a datagram, or all of it.
struct Sample {
  static constexpr std::size_t kHeadBytes = 512;
  static constexpr std::size_t kTailBytes = 32;

  Sample(const Datagram& datagram, bool whole)
      : head(datagram.head.begin(), whole || datagram.size <= kHeadBytes
                                        ? datagram.head.end()
                                        : datagram.head.begin() + kHeadBytes),
        size(datagram.size),
        port(datagram.port),
        time(datagram.time) {
    std::ranges::reverse_copy(datagram.head.last(std::min<std::size_t>(size, kTailBytes)),
                              tail.begin());
  }

  std::vector<std::byte> head;
  std::array<std::byte, kTailBytes> tail{};  ///< The last byte first.
  std::uint32_t size;
  std::uint16_t port;
  Time time;
};

/// In the order of their arrival.
using Samples = std::vector<const Sample*>;

/// How much of each value there is.
template <typename T>
class Histogram {
 public:
  void add(const T& value, std::uint64_t weight = 1) { weights_[value] += weight; }

  /// The lowest of the heaviest; `T{}` if there is none.
  [[nodiscard]] T mode() const {
    const auto most =
        std::ranges::max_element(weights_, {}, [](const auto& entry) { return entry.second; });
    return most == weights_.end() ? T{} : most->first;
  }
  [[nodiscard]] std::uint64_t weight(const T& value) const {
    const auto found = weights_.find(value);
    return found == weights_.end() ? 0 : found->second;
  }
  [[nodiscard]] const std::map<T, std::uint64_t>& all() const { return weights_; }

 private:
  std::map<T, std::uint64_t> weights_;
};

inline double share(std::size_t part, std::size_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace headrace::inspect
