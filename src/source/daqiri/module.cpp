// The one file that is compiled against DAQIRI.
#include <daqiri/daqiri.h>

#include <charconv>

#include "source/daqiri/daqiri_driver.hpp"

namespace headrace {
namespace {

using daqiri::Status;

class Driver final : public DaqiriDriver {
 public:
  std::optional<Setup> read(const std::string& file) override {
    daqiri::NetworkConfig config{};
    daqiri::set_log_level(daqiri::LogSeverity::WARN);
    if (daqiri::parse_network_config_from_yaml_file(file, config) != Status::SUCCESS) return {};
    Setup setup{Stream::other, Engine::other, {}, config.rx_meta_buffers_};
    if (config.common_.stream_type == daqiri::StreamType::RAW) {
      setup.stream = Stream::frames;
    } else if (config.common_.protocol == daqiri::SocketProtocol::UDP) {
      setup.stream = Stream::udp;
    }
    if (config.common_.engine_type == daqiri::EngineType::DPDK) setup.engine = Engine::dpdk;
    if (config.common_.engine_type == daqiri::EngineType::IBVERBS) setup.engine = Engine::ibverbs;
    for (const auto& interface : config.ifs_) {
      const auto& socket = interface.socket_;
      setup.interfaces.push_back({interface.name_,
                                  interface.address_,
                                  {},
                                  !interface.rx_.reorder_configs_.empty(),
                                  interface.rx_.hardware_timestamps_,
                                  socket.local_ip_,
                                  socket.local_port_,
                                  socket.max_payload_size_});
      for (const auto& queue : interface.rx_.queues_)
        setup.interfaces.back().queues.push_back(describe(queue, config));
    }
    return setup;
  }

  bool start(const std::string& file) override {
    return daqiri::daqiri_init_from_yaml_file(file) == Status::SUCCESS;
  }
  void stop() override { daqiri::shutdown(); }
  void log_only_errors() override { daqiri::set_log_level(daqiri::LogSeverity::ERROR); }
  void print_statistics() override {
    // DAQIRI prints them only as messages of this level.
    const daqiri::LogSeverity level = daqiri::get_log_level();
    daqiri::set_log_level(daqiri::LogSeverity::INFO);
    daqiri::print_stats();
    daqiri::set_log_level(level);
  }
  int port_of(const std::string& interface) override { return daqiri::get_port_id(interface); }

  void* take(int port, int queue, std::size_t segments, bool stamps,
             std::vector<QueuedPacket>& packets, int& status) override {
    daqiri::BurstParams* burst = nullptr;
    const Status result = daqiri::get_rx_burst(&burst, port, queue);
    // An empty queue is NULL_PTR to the socket engine, and NOT_READY to the others.
    const bool empty = result == Status::NULL_PTR || result == Status::NOT_READY;
    status = empty ? 0 : static_cast<int>(result);
    if (result != Status::SUCCESS || burst == nullptr) return nullptr;
    for (int i = 0; i < daqiri::get_num_packets(burst); ++i) {
      QueuedPacket& packet = packets.emplace_back();
      if (std::uint64_t nanoseconds = 0;
          stamps && daqiri::get_packet_rx_timestamp(burst, i, &nanoseconds) == Status::SUCCESS)
        packet.stamp = Duration(static_cast<Duration::rep>(nanoseconds));
      for (int segment = 0; segment < static_cast<int>(segments); ++segment) {
        // A short packet may have no second segment, and DAQIRI would follow a null pointer.
        if (segment > 0 && (burst->pkts[segment] == nullptr || burst->pkts[segment][i] == nullptr))
          break;
        packet.segments[static_cast<std::size_t>(segment)] = {
            static_cast<const std::byte*>(daqiri::get_segment_packet_ptr(burst, segment, i)),
            daqiri::get_segment_packet_length(burst, segment, i)};
      }
    }
    return burst;
  }

  void free(void* burst) override {
    daqiri::free_all_packets_and_burst_rx(static_cast<daqiri::BurstParams*>(burst));
  }

 private:
  static Queue describe(const daqiri::RxQueueConfig& queue, const daqiri::NetworkConfig& config) {
    Queue described{queue.common_.id_, {}, static_cast<std::size_t>(queue.common_.batch_size_), {}};
    if (queue.timeout_us_ > 0 || queue.common_.batch_size_ <= 1)
      described.linger = std::chrono::microseconds(queue.timeout_us_);
    const std::string& core = queue.common_.cpu_core_;
    if (unsigned number = 0;
        std::from_chars(core.data(), core.data() + core.size(), number).ec == std::errc())
      described.core = number;
    for (const std::string& name : queue.common_.mrs_) {
      const auto found = config.mrs_.find(name);
      if (found == config.mrs_.end()) continue;
      const auto& region = found->second;
      MemoryKind memory = MemoryKind::host;
      if (region.kind_ == daqiri::MemoryKind::HOST_PINNED) memory = MemoryKind::pinned;
      if (region.kind_ == daqiri::MemoryKind::DEVICE) memory = MemoryKind::device;
      described.segments.push_back({memory, region.affinity_, region.num_bufs_, region.buf_size_,
                                    region.kind_ == daqiri::MemoryKind::HUGE});
    }
    return described;
  }
};

}  // namespace
}  // namespace headrace

extern "C" __attribute__((visibility("default"))) headrace::DaqiriDriver*
headrace_daqiri_driver_3() {
  static headrace::Driver driver;
  return &driver;
}
