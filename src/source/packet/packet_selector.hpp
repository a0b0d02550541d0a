#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/ledger.hpp"
#include "source/packet/defragmenter.hpp"
#include "source/packet/dissect.hpp"

namespace headrace {

struct PacketFilter {
  std::vector<std::uint16_t> ports;  ///< Empty for all.
  std::optional<Address> from;
  std::optional<Address> group;
  std::vector<std::uint16_t> vlans;  ///< Tags that it must have, the outer one first.
  /// With it, the payload is what follows the Ethernet header.
  std::optional<std::uint16_t> ether_type;
};

/// Finds the payloads of a stream among link-layer frames. What is of the stream's kind (UDP, or
/// its EtherType) and does not pass is counted; other traffic is not.
class PacketSelector {
 public:
  struct Frame {
    /// The whole of a piece; of other frames, at least their headers.
    Bytes head;
    std::uint32_t size = 0;
    std::uint32_t wire_bytes = 0;  ///< More than `size` if it was cut on the way here.
    Time time;
  };
  struct Payload {
    Dissected found;
    /// Unless empty, `found.at` counts from here and not from the frame. Valid until the next call.
    Bytes reassembled;
  };

  /// `origin` is what messages call the source, and `truncation_advice` ends the one on cut frames.
  PacketSelector(PacketFilter filter, std::string origin, std::string truncation_advice);
  PacketSelector(PacketSelector&&) = delete;

  std::optional<Payload> select(const Frame& frame, Dissected found);
  /// Counts the datagrams whose pieces have waited since before `time`.
  void give_up_before(Time time) { defragmenter_.give_up_before(time); }
  /// What has not passed since the last call.
  PacketCounts take_counts() { return std::exchange(dropped_, {}); }

  /// How many datagrams have gone to each port, filtered ones included.
  [[nodiscard]] const std::map<std::uint16_t, std::uint64_t>& ports() const { return ports_; }
  /// Empty if anything has passed, or no frame has come.
  [[nodiscard]] std::string silence_hint() const;

 private:
  [[nodiscard]] bool wants_port(std::uint16_t port) const;
  bool wants_hosts(const Dissected& found);
  std::optional<Payload> reassemble(const Frame& frame, const Dissected& ip_fragment);
  std::optional<Payload> pass(const Frame& frame, const Payload& payload);
  void warn_of_truncation(const Frame& frame);
  void count_unreassembled(std::uint16_t port);

  PacketFilter filter_;
  std::string origin_;
  std::string truncation_advice_;
  Defragmenter defragmenter_;
  PacketCounts dropped_;
  std::map<std::uint16_t, std::uint64_t> ports_;
  std::string mismatch_;
  std::uint16_t other_type_ = 0;
  std::uint64_t frames_ = 0;
  bool any_passed_ = false;
  bool warned_of_truncation_ = false;
  bool warned_of_fragments_ = false;
};

}  // namespace headrace
