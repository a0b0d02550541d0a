#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "core/address.hpp"
#include "core/ledger.hpp"
#include "source/packet/defragmenter.hpp"
#include "source/packet/dissect.hpp"
#include "source/packet/host_set.hpp"

namespace headrace {

struct PacketFilter {
  std::vector<std::uint16_t> ports;  ///< An empty list accepts every port.
  std::vector<Address> from;         ///< The senders' hosts. An empty list accepts every sender.
  std::vector<Address> groups;       ///< An empty list accepts every destination, unicast too.
  std::vector<std::uint16_t> vlans;  ///< The tags that a frame must have, the outer one first.
  /// If set, the payload is everything after the Ethernet header.
  std::optional<std::uint16_t> ether_type;
};

/// Selects a stream's payloads from link-layer frames, and reassembles IP fragments. A rejected
/// packet is counted if it is of the stream's kind, which is UDP or the filter's EtherType. Other
/// traffic is ignored.
class PacketSelector {
 public:
  struct Frame {
    /// At least the frame's headers. For an IP fragment, it is the whole frame.
    Bytes head;
    std::uint32_t size = 0;
    std::uint32_t wire_bytes = 0;  ///< More than `size` if the frame was truncated.
    Time time;
  };
  struct Payload {
    Dissected found;
    /// If it is not empty, `found.at` is an offset into these bytes, not into the frame. They are
    /// valid until the next call.
    Bytes reassembled;
  };

  /// `origin` names the source in messages. `truncation_advice` ends the warning about truncated
  /// frames.
  PacketSelector(PacketFilter filter, std::string origin, std::string truncation_advice);
  PacketSelector(PacketSelector&&) = delete;

  std::optional<Payload> select(const Frame& frame, Dissected found);
  /// Gives up and counts the incomplete datagrams whose first fragment arrived before `time`.
  void give_up_before(Time time) { defragmenter_.give_up_before(time); }
  /// The packets that were rejected since the last call.
  PacketCounts take_counts() { return std::exchange(dropped_, {}); }

  /// How many datagrams have gone to each port, filtered ones included.
  [[nodiscard]] const std::map<std::uint16_t, std::uint64_t>& ports() const { return ports_; }
  /// Explains why nothing has passed. It is empty if something has, or if no frame has arrived.
  [[nodiscard]] std::string silence_hint() const;

 private:
  [[nodiscard]] bool wants_port(std::uint16_t port) const;
  bool wants_hosts(const Dissected& found);
  std::optional<Payload> reassemble(const Frame& frame, const Dissected& ip_fragment);
  std::optional<Payload> pass(const Frame& frame, const Payload& payload);
  void warn_of_truncation(const Frame& frame);
  bool is_spliced(const Dissected& found, Bytes reassembled);
  void count_damaged(const Dissected& found, std::string_view what);
  void count_unreassembled(std::uint16_t port);

  PacketFilter filter_;
  HostSet senders_;
  HostSet groups_;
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
  bool has_checksums_ = false;
  bool warned_of_damage_ = false;
  bool warned_of_fragments_ = false;
};

}  // namespace headrace
