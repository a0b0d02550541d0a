#pragma once

#include <atomic>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/thread.hpp"
#include "source/daqiri/daqiri_driver.hpp"

namespace headrace {

/// One receive queue of a running DAQIRI. Its feed takes its bursts, and whenever that does not,
/// the session's thread does.
class DaqiriInbox {
 public:
  DaqiriInbox(DaqiriDriver& driver, std::string interface, int id)
      : driver_(driver), interface_(std::move(interface)), id_(id) {}

  [[nodiscard]] bool is(const std::string& interface, int id) const {
    return interface == interface_ && id == id_;
  }
  /// Says that a feed will read this queue. Up to `max_waiting` bursts are then kept for it.
  void choose(std::size_t segments, std::size_t max_waiting, bool stamps = false);
  void open() { port_ = driver_.port_of(interface_); }

  /// For the feed. It behaves as DaqiriDriver::take does.
  void* take(std::vector<QueuedPacket>& packets, int& status);
  /// The packets that were discarded since the last call, because the feed left them for too long.
  std::uint64_t new_drops() { return dropped_.exchange(0); }

  /// Empties DAQIRI's queue, unless the feed has just read it. Returns whether there was a burst.
  bool drain();
  /// Frees the bursts that are waiting.
  void clear();

 private:
  struct Waiting {
    void* burst;
    std::vector<QueuedPacket> packets;
  };

  void drop_oldest();

  DaqiriDriver& driver_;
  std::string interface_;
  int id_;
  int port_ = 0;
  std::size_t segments_ = 0;
  std::size_t max_waiting_ = 0;
  bool stamps_ = false;
  std::atomic<Time> last_read_;
  std::atomic<std::uint64_t> dropped_{0};
  std::mutex mutex_;  // It guards DAQIRI's queue, and the members below.
  std::deque<Waiting> waiting_;
  int drain_status_ = 0;
};

/// A run of DAQIRI. From its start to its stop, the bursts of every receive queue in its file are
/// taken and freed: its DPDK engine ends the process when it has none left, and its socket engine
/// fills the heap.
class DaqiriSession {
 public:
  DaqiriSession(std::filesystem::path file, const DaqiriDriver::Setup& setup);
  DaqiriSession(DaqiriSession&&) = delete;
  ~DaqiriSession();

  /// Starts DAQIRI, unless it is running. Throws InputError.
  void start();

  [[nodiscard]] DaqiriDriver& driver() const { return driver_; }
  DaqiriInbox& inbox(const std::string& interface, int id);

 private:
  void drain_all();

  DaqiriDriver& driver_ = daqiri_driver();
  std::filesystem::path file_;
  bool raw_;
  std::deque<DaqiriInbox> inboxes_;
  bool started_ = false;
  std::atomic<bool> stopping_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
