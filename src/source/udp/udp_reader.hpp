#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "core/guarded.hpp"
#include "core/ledger.hpp"
#include "source/packet/host_set.hpp"
#include "source/udp/arrival_order.hpp"
#include "source/udp/block_stack.hpp"
#include "source/udp/udp_message.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

/// Applies `source.from`. Several threads may share it.
class HostFilter {
 public:
  explicit HostFilter(std::vector<Address> from) : from_(std::move(from)), senders_(from_) {}

  bool excludes(Bytes host);
  /// Names the last host that was excluded. It is empty if there was none.
  [[nodiscard]] std::string hint(const std::string& feed) const;

 private:
  std::vector<Address> from_;
  HostSet senders_;
  Guarded<std::optional<Address>> excluded_;
};

/// Reads a UDP socket with recvmmsg, for one thread and into that thread's own memory. With
/// UDP_GRO, one message holds several datagrams.
///
/// recvmmsg needs a buffer for each message before its length is known, and 64 KiB for each would
/// leave the memory mostly empty. The buffers are therefore `stride_` bytes apart, which is the
/// length of the longest recent message. The excess of a longer message goes to a spill area, and
/// the reader then copies that message whole. So no message is ever truncated, and a steady stream
/// is never copied. The stride grows at once, and after the first read it shrinks only after at
/// least 256 shorter messages.
class UdpReader {
 public:
  static constexpr std::size_t kMessages = 32;

  /// How much a read has found in the socket.
  struct Found {
    /// The messages since a read last emptied the socket, this read's included.
    std::size_t messages = 0;
    /// The memory that this read has used for its slots.
    std::size_t bytes = 0;
    /// If set, this read emptied the socket, which it did after this time.
    std::optional<Time> drained;
  };

  UdpReader(const UdpSocket& socket, HostFilter& filter, std::span<std::byte> memory);
  UdpReader(UdpReader&&) = delete;

  /// Frees the memory of the reads up to this one, and returns whether there is room for another.
  bool has_room(std::uint64_t finished_read);
  /// Never waits. The messages are kept until the number that `blocks().keep_until` gets next.
  /// Those that the filter excludes have no data.
  std::span<const ReceivedMessage> read();
  /// Reads without keeping anything, and counts the datagrams.
  void discard(PacketCounts& counts);

  [[nodiscard]] const Found& found() const { return found_; }
  BlockStack& blocks() { return blocks_; }

 private:
  static constexpr std::size_t kLongestMessage = 64 * kKiB;
  static constexpr std::size_t kMessagesRemembered = 256;

  struct MessageBuffers {
    std::array<iovec, 2> parts;
    sockaddr_in6 sender;
    UdpMessage::Control control;
    /// A socket of several groups also gets what is sent to its port in other ways.
    bool is_for_other_address;
  };

  std::size_t receive(std::byte* slots, std::size_t stride, std::size_t count);
  /// Sets all but the message's `data`.
  ReceivedMessage describe(std::size_t message);
  /// Call it after `describe`.
  bool excludes(std::size_t message);
  const std::byte* join_spilled(std::size_t message, const std::byte* slot);
  void fit_stride(std::size_t longest, std::size_t messages);

  const UdpSocket& socket_;
  HostFilter& filter_;
  HostSet groups_;
  BlockStack blocks_;
  Flow destination_;
  std::array<mmsghdr, kMessages> headers_{};
  std::array<MessageBuffers, kMessages> buffers_{};
  std::array<ReceivedMessage, kMessages> messages_{};
  std::vector<std::byte> spill_;
  std::size_t stride_ = kLongestMessage;
  std::size_t recent_longest_ = 0;
  // The first read sets the stride, or a backlog at the start would fill a small ring.
  std::size_t recent_messages_ = kMessagesRemembered - 1;
  Found found_;
};

}  // namespace headrace
