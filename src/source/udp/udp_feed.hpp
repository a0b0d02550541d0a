#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <optional>

#include "core/thread.hpp"
#include "source/arrival_clock.hpp"
#include "source/feed.hpp"
#include "source/interface_watch.hpp"
#include "source/nic_clock.hpp"
#include "source/udp/arrival_order.hpp"
#include "source/udp/socket_stamping.hpp"
#include "source/udp/socket_wait.hpp"
#include "source/udp/udp_reader.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

/// Reads one UDP socket, with one thread or with several.
///
/// Most of the work is the kernel's copy, so that is what *helper* threads share. The lane's thread
/// reads too, and calls on them only when it finds a backlog. It passes on what all have read, in
/// the order of arrival, so that the parser and the assembler see the same as with one thread.
///
/// Each thread has its own part of the ring's memory, which it uses as a BlockStack. The ring's
/// head and tail therefore count reads, as ArrivalOrder numbers them, and not bytes.
class UdpFeed final : public Feed {
 public:
  struct Options {
    UdpOptions udp;
    /// The feeds that one thread reads share this. They must be opened in the order of their turns.
    std::shared_ptr<SocketWait> wait;
    MemoryKind memory;
    std::size_t ring_bytes;  ///< For each thread.
    std::size_t threads = 1;
  };

  /// Throws InputError if this kernel cannot tell several threads the order of arrival.
  /// The addresses are those of one UdpSocket.
  UdpFeed(std::vector<Address> addresses, Options options);
  UdpFeed(UdpFeed&&) = delete;
  ~UdpFeed() override { end_helpers(); }

  /// Has the feed follow the interface that its datagrams come through. Call it before `open`.
  void watch(const std::string& interface, bool reports) {
    interface_ = interface;
    reports_interface_ = reports;
  }
  void open() override;
  bool has_room() override;
  bool read(Burst& burst) override;
  bool shed(Burst& burst) override;

  [[nodiscard]] bool nearly_full() const override { return nearly_full_; }
  [[nodiscard]] Pace pace() const override { return Pace::live; }
  [[nodiscard]] bool knows_arrival_times() const override { return stamping_.works(); }
  [[nodiscard]] std::string name() const override;
  [[nodiscard]] std::string silence_hint() const override { return filter_.hint(name()); }

 private:
  /// Returns false if the thread could not read, for lack of room.
  bool read_socket(std::size_t thread);
  /// Reads on the lane's thread, and returns false if it could not.
  bool read_burst();
  Time time_of(const ReceivedMessage& message);
  void pass_on(Burst& burst);
  void wait_unless_stopping();
  /// Counts the kernel's drops, and returns false when the feed has ended.
  bool goes_on(Burst& burst);

  void help(std::size_t thread);
  void call_helpers();
  void end_helpers();

  std::vector<Address> addresses_;
  Options options_;
  HostFilter filter_;
  SocketStamping stamping_;
  ArrivalClock clock_;
  std::optional<NicClock> nic_clock_;
  std::string interface_;
  bool reports_interface_ = false;
  std::optional<InterfaceWatch> watch_;
  std::unique_ptr<UdpSocket> socket_;
  ArrivalOrder order_;
  Ticker drop_check_{10ms};
  std::size_t place_ = 0;
  std::optional<Time> stopped_;
  std::atomic<bool> nearly_full_{false};
  std::atomic<Time> help_until_{};
  std::atomic<bool> helpers_end_{false};
  std::deque<UdpReader> readers_;   // One for each thread, beginning with the lane's.
  std::deque<Doorbell> doorbells_;  // One for each helper.
  std::deque<NamedThread> helpers_;
};

}  // namespace headrace
