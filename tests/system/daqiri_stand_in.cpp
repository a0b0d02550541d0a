// Stands in for DAQIRI's DPDK engine. From its start to its stop, each of two queues gets a burst
// every millisecond, and the process ends if the stock of bursts runs out.
//
// Its file holds the engine's name, the number of regions of a queue, and their number of buffers.
// With a fourth word, it stamps its packets by a clock that is so many seconds ahead of the
// system's, and the first queue's bursts keep coming while the process is paused. A fifth word is
// the interface's address. A burst is one frame of four packets: a 32-bit id, a 16-bit row, and 256
// times the id's low byte.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <mutex>
#include <thread>
#include <utility>

#include "source/daqiri/daqiri_driver.hpp"

namespace headrace {
namespace {

class StandIn final : public DaqiriDriver {
 public:
  std::optional<Setup> read(const std::string& file) override {
    std::string engine;
    std::size_t regions = 0;
    std::size_t buffers = 0;
    std::int64_t ahead = 0;
    std::string address = "0000:ff:00.0";
    std::ifstream words(file);
    if (words >> engine >> regions >> buffers >> ahead) clock_ahead_ = ahead * 1s;
    words >> address;
    const std::vector<Region> segments(regions, {MemoryKind::host, 0, buffers, 2048, false});
    return Setup{Stream::frames,
                 engine == "dpdk" ? Engine::dpdk : Engine::ibverbs,
                 {{"nic",
                   address,
                   {{0, segments, 4, 1ms, 0}, {1, segments, 4, 1ms, 0}},
                   false,
                   clock_ahead_.has_value()}},
                 kStock};
  }

  bool start(const std::string& /*file*/) override {
    if (clock_ahead_) {
      began_ = last_take_ = time_of_day();
      say(("began at " + std::to_string(began_.count())).c_str());
      return true;
    }
    receive(0);  // This burst is there before anyone can read it.
    thread_ = std::jthread([this](const std::stop_token& stop) {
      for (std::uint32_t frame = 1; !stop.stop_requested(); ++frame) {
        std::this_thread::sleep_for(1ms);
        receive(frame);
      }
    });
    return true;
  }

  void stop() override {
    thread_ = {};
    if (lent_ != queues_[0].size() + queues_[1].size()) die("a burst was not freed");
    for (auto& queue : queues_) queue.clear();
    say("stopped");
  }

  void log_only_errors() override {}
  void print_statistics() override { say("statistics"); }
  int port_of(const std::string& /*interface*/) override { return 0; }

  void* take(int /*port*/, int queue, std::size_t segments, bool stamps,
             std::vector<QueuedPacket>& packets, int& status) override {
    status = 0;
    if (clock_ahead_ && !catch_up()) return nullptr;
    const std::scoped_lock lock(mutex_);
    auto& waiting = queues_.at(static_cast<std::size_t>(queue));
    if (waiting.empty()) return nullptr;
    Burst* const burst = waiting.front().release();
    waiting.pop_front();
    for (const Bytes packet : *burst) {
      const std::size_t split = segments == 2 ? kHeaders : packet.size();
      packets.push_back({{packet.first(split), packet.subspan(split)}});
      if (stamps && clock_ahead_)
        packets.back().stamp =
            began_ + *clock_ahead_ + load_big<std::uint32_t>(&packet[kHeaders]) * 1ms;
    }
    return burst;
  }

  void free(void* burst) override {
    const std::unique_ptr<Burst> freed(static_cast<Burst*>(burst));
    const std::scoped_lock lock(mutex_);
    --lent_;
  }

 private:
  static constexpr std::size_t kStock = 2048;
  static constexpr std::size_t kHeaders = 42;
  using Burst = std::array<std::array<std::byte, kHeaders + 6 + 256>, 4>;

  /// The module is loaded with RTLD_DEEPBIND, under which it would find a std::cerr that nobody has
  /// constructed.
  static void say(const char* what) {
    static_cast<void>(std::fprintf(stderr, "stand-in: %s\n", what));
  }

  [[noreturn]] static void die(const char* why) {
    say(why);
    std::_Exit(1);
  }

  static std::unique_ptr<Burst> make_burst(std::uint32_t frame) {
    auto burst = std::make_unique<Burst>();
    std::uint16_t row = 0;
    for (auto& packet : *burst) {
      store_big<std::uint32_t>(&packet[12], 0x08004500);
      store_big(&packet[16], static_cast<std::uint16_t>(packet.size() - 14));
      store_big<std::uint8_t>(&packet[23], 17);
      store_big<std::uint16_t>(&packet[36], 5000);
      store_big(&packet[38], static_cast<std::uint16_t>(packet.size() - 34));
      store_big(&packet[kHeaders], frame);
      store_big(&packet[kHeaders + 4], row++);
      std::ranges::fill(std::span(packet).last(256), static_cast<std::byte>(frame));
    }
    return burst;
  }

  static Duration time_of_day() { return std::chrono::system_clock::now().time_since_epoch(); }

  /// Receives the bursts that are due. After a pause, DAQIRI's queues are empty until its thread
  /// has run, so the first call then returns false.
  bool catch_up() {
    const std::scoped_lock lock(clock_mutex_);
    const Duration time = time_of_day();
    if (time - std::exchange(last_take_, time) > 100ms) return false;
    for (; began_ + next_frame_ * 1ms <= time; ++next_frame_) receive(next_frame_);
    return true;
  }

  void receive(std::uint32_t frame) {
    const std::scoped_lock lock(mutex_);
    for (auto& queue : std::span(queues_).first(clock_ahead_ ? 1 : 2)) {
      if (++lent_ > kStock) die("no burst is left");
      queue.push_back(make_burst(frame));
    }
  }

  std::mutex mutex_;
  std::array<std::deque<std::unique_ptr<Burst>>, 2> queues_;
  std::size_t lent_ = 0;
  std::optional<Duration> clock_ahead_;
  std::mutex clock_mutex_;
  Duration began_{};
  Duration last_take_{};
  std::uint32_t next_frame_ = 0;
  std::jthread thread_;
};

}  // namespace
}  // namespace headrace

extern "C" __attribute__((visibility("default"))) headrace::DaqiriDriver*
headrace_daqiri_driver_3() {
  static headrace::StandIn driver;
  return &driver;
}
