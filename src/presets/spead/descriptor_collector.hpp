#pragma once

#include <map>
#include <vector>

#include "core/datagram.hpp"
#include "presets/spead/descriptor.hpp"
#include "presets/spead/spead_header.hpp"

namespace headrace::spead {

/// Gathers descriptors from a stream's packets. One that spans packets is found only if they arrive
/// in order, which is enough because senders repeat their descriptors.
class DescriptorCollector {
 public:
  static constexpr std::size_t kMaxDescriptors = 256;
  static constexpr std::size_t kMaxDescriptorBytes = 16384;

  /// `packet` begins with `header`, and may lack its end. Returns whether it completed a
  /// descriptor.
  bool add(const Flow& flow, const Header& header, Bytes packet);
  /// Whether a descriptor has begun, so that packets which list none matter too.
  [[nodiscard]] bool is_waiting() const { return !partial_.empty(); }
  /// The latest descriptor of an item, or null.
  [[nodiscard]] const Descriptor* find(std::uint64_t item) const;

 private:
  struct Partial {
    Flow flow;
    std::uint64_t heap;
    std::uint64_t start;
    std::uint64_t deadline;  ///< The count of packets at which it is given up.
    std::vector<std::byte> bytes;
  };

  /// Returns whether it is whole.
  bool keep_if_whole(const Partial& partial);

  std::vector<Partial> partial_;
  std::map<std::uint64_t, Descriptor> descriptors_;
  std::uint64_t packets_ = 0;
};

}  // namespace headrace::spead
