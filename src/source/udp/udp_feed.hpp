#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "source/arrival_clock.hpp"
#include "source/feed.hpp"
#include "source/interface_watch.hpp"
#include "source/udp/socket_stamping.hpp"
#include "source/udp/udp_message.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

/// Reads one UDP socket with recvmmsg. With UDP_GRO, one message holds several datagrams.
///
/// recvmmsg needs a buffer for each message before its length is known, and 64 KiB for each would
/// leave the ring mostly empty. The buffers are therefore `stride_` bytes apart, which is the
/// length of the longest recent message. The excess of a longer message goes to a spill area, and
/// the feed then copies that message whole to the end of the burst. So no message is ever
/// truncated, and a steady stream is never copied. The stride grows at once, and shrinks only after
/// at least 256 shorter messages.
class UdpFeed final : public Feed {
 public:
  /// `tick` is how often a quiet port reports that time has passed.
  UdpFeed(const Address& address, UdpOptions options, std::optional<Address> from, Duration tick,
          MemoryKind memory, std::size_t ring_bytes);

  /// Has the feed follow the interface that its datagrams come through. Call it before `open`.
  void watch(const std::string& interface, bool reports) {
    interface_ = interface;
    reports_interface_ = reports;
  }
  void open() override;
  bool has_room() override { return ring().reserve(kMaxBytesPerRead) != nullptr; }
  bool read(Burst& burst) override;
  bool shed(Burst& burst) override;

  [[nodiscard]] Pace pace() const override { return Pace::live; }
  [[nodiscard]] bool knows_arrival_times() const override { return stamping_.works(); }
  [[nodiscard]] std::string name() const override { return address_.text(); }
  [[nodiscard]] std::string silence_hint() const override;

 private:
  static constexpr std::size_t kMessages = 32;
  static constexpr std::size_t kLongestMessage = 64 * kKiB;
  /// Enough for every message's buffer, and for a second copy of every message.
  static constexpr std::size_t kMaxBytesPerRead = 2 * kMessages * kLongestMessage;

  struct MessageBuffers {
    std::array<iovec, 2> parts;
    sockaddr_storage sender;
    UdpMessage::Control control;
  };

  std::size_t receive(std::byte* slots, std::size_t stride, Burst& burst);
  void check_socket(Burst& burst);
  /// Waits if the last read found little. This comes before a read and not after it, so that the
  /// packets that were read do not wait too.
  void wait_if_idle();
  /// Returns false when the feed has ended.
  bool goes_on(std::size_t messages, Burst& burst);
  /// Whether `source.from` excludes the message's sender, which is then noted for `silence_hint`.
  bool from_other_host(std::size_t message);
  void fit_stride(std::size_t longest, std::size_t messages);

  Address address_;
  UdpOptions options_;
  std::optional<Address> from_;
  std::optional<Address> other_host_;
  Duration tick_;
  SocketStamping stamping_;
  ArrivalClock clock_;
  std::string interface_;
  bool reports_interface_ = false;
  std::optional<InterfaceWatch> watch_;
  std::unique_ptr<UdpSocket> socket_;
  std::array<mmsghdr, kMessages> headers_{};
  std::array<MessageBuffers, kMessages> buffers_{};
  std::vector<std::byte> spill_;
  std::size_t stride_ = kLongestMessage;
  std::size_t recent_longest_ = 0;
  std::size_t recent_messages_ = 0;
  std::size_t last_messages_ = kMessages;
  Time last_packet_;
  Ticker drop_check_{10ms};
  std::optional<Time> drain_until_;
};

}  // namespace headrace
