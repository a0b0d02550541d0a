#pragma once

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "source/feed.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

/// One UDP port, read many messages at a time. With UDP_GRO a message holds several datagrams.
class UdpFeed final : public Feed {
 public:
  /// `tick` is how often a quiet port reports that time has passed.
  UdpFeed(const Address& address, UdpOptions options, std::optional<Address> from, Duration tick,
          MemoryKind memory, std::size_t ring_bytes);

  void open() override {
    socket_ = std::make_unique<UdpSocket>(address_, options_);
    address_ = socket_->address();
  }
  bool has_room() override { return ring().reserve(kMaxBytesPerRead) != nullptr; }
  bool read(Burst& burst) override;
  bool shed(Burst& burst) override;

  [[nodiscard]] Pace pace() const override { return Pace::live; }
  [[nodiscard]] std::string name() const override { return address_.text(); }
  [[nodiscard]] std::string silence_hint() const override;

 private:
  static constexpr std::size_t kMessages = 32;
  static constexpr std::size_t kLongestMessage = 64 * kKiB;
  static constexpr std::size_t kMaxBytesPerRead = 2 * kMessages * kLongestMessage;

  struct MessageBuffers {
    std::array<iovec, 2> parts;
    sockaddr_storage sender;
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control;
  };

  std::size_t receive(std::byte* slots, std::size_t stride, Burst& burst);
  bool wait_if_idle(std::size_t messages, Burst& burst);
  [[nodiscard]] std::size_t segment_bytes(std::size_t message);
  bool from_other_host(std::size_t message);
  void fit_stride(std::size_t longest, std::size_t messages);

  Address address_;
  UdpOptions options_;
  std::optional<Address> from_;
  std::optional<Address> other_host_;
  Duration tick_;
  std::unique_ptr<UdpSocket> socket_;
  std::array<mmsghdr, kMessages> headers_{};
  std::array<MessageBuffers, kMessages> buffers_{};
  std::vector<std::byte> spill_;
  std::size_t stride_ = kLongestMessage;
  std::size_t recent_longest_ = 0;
  std::size_t recent_messages_ = 0;
  Ticker drop_check_{10ms};
  std::optional<Time> drain_until_;
};

}  // namespace headrace
