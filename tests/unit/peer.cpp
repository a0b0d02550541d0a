#include "peer.hpp"

#include <atomic>
#include <csignal>
#include <fstream>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "headrace/publisher.hpp"
#include "marks.hpp"
#include "memory/buffer.hpp"

namespace headrace::test {
namespace {

constexpr std::uint64_t kFrameBytes = 64 * kKiB;

std::atomic<bool> interrupted{false};
std::atomic<bool> nudged{false};

nlohmann::json close(Publisher& publisher) {
  publisher.close();
  const PublisherReport report = publisher.report();
  const GroupCounts counts = report.groups.at("default");
  if (counts.total() != report.published) fail("the ledger does not balance");
  return {{"delivered", counts.delivered},
          {"unconfirmed", counts.unconfirmed},
          {"in_use", report.pool_in_use}};
}

nlohmann::json publish(const std::string& where, MemoryKind memory, WhenFull when_full) {
  const PublisherOptions options{.frame = ArrayType{DType::uint8, {256, kFrameBytes / 256}},
                                 .memory = memory,
                                 .pool_bytes = 128 * kFrameBytes,
                                 .when_full = when_full,
                                 .close_timeout = 5s};
  Publisher publisher = where == "invite" ? Publisher(options) : Publisher(where, options);
  log::info("listening on {}", where == "invite" ? publisher.invite() : publisher.address());
  std::uint64_t quarantined = 0;
  for (std::uint64_t id = 0; !interrupted; std::this_thread::sleep_for(2ms)) {
    if (auto slot = publisher.try_borrow_frames(1, 10ms)) {
      mark(slot->data(), kFrameBytes, id++, memory);
      publisher.publish(std::move(*slot));
    }
    const std::uint64_t before = std::exchange(quarantined, publisher.report().pool_quarantined);
    if (quarantined != before) log::info("quarantined {}", quarantined / kFrameBytes);
  }
  return close(publisher);
}

nlohmann::json send_from_own_buffers(const std::string& address, MemoryKind memory,
                                     bool registered) {
  Publisher publisher(address, {.pool_bytes = 8 * kMiB});
  log::info("listening on {}", publisher.address());
  if (memory != MemoryKind::host) gpu::open(0);
  const Buffer indices(MemoryKind::host, kMiB);
  const Buffer values(memory, 16 * kMiB);
  std::optional<Region> region;
  if (registered) region = publisher.register_memory(values.data(), values.size(), memory);
  for (std::uint64_t id = 0; !interrupted; ++id, std::this_thread::sleep_for(2ms)) {
    const std::uint64_t length = id * 7919 % kMiB;
    mark(indices.data(), length, id, MemoryKind::host);
    mark(values.data(), 16 * length, id + 1, memory);
    publisher.send({{indices.data(), {DType::uint8, {length}}},
                    {values.data(), {DType::complex128, {length}}, memory}});
  }
  return close(publisher);
}

nlohmann::json hold(const std::string& address, MemoryKind memory, bool in_place) {
  Subscriber subscriber(address, {.capacity = 4, .memory = memory, .in_place = in_place});
  std::uint64_t connections = 0;
  while (!subscriber.ended()) {
    if (interrupted) subscriber.leave();
    const auto batch = subscriber.next(10ms);
    if (!batch) continue;
    if (connections == 0) {
      log::info("holding");
      while (!nudged && !interrupted) std::this_thread::sleep_for(5ms);
    }
    if (!is_intact(*batch)) fail("frame {} is not intact", batch->frames().front().id);
    if (const std::uint64_t number = subscriber.report().reconnects + 1;
        std::exchange(connections, number) != number) {
      log::info("intact on connection {}", number);
    }
  }
  const SubscriberReport report = subscriber.report();
  return {{"frames", report.frames},
          {"reconnects", report.reconnects},
          {"transport", report.path.transport},
          {"in_place", report.in_place}};
}

}  // namespace

int run_peer(std::span<const std::string> arguments) try {
  if (arguments.size() != 6) fail("usage: ROLE ADDRESS MEMORY WAY --report FILE");
  std::signal(SIGINT, [](int) { interrupted = true; });
  std::signal(SIGUSR1, [](int) { nudged = true; });
  const MemoryKind memory = parse_memory_kind(arguments[2]);
  const std::string& way = arguments[3];
  nlohmann::json report;
  if (arguments[0] == "hold") {
    report = hold(arguments[1], memory, way == "in-place");
  } else if (arguments[0] == "lend") {
    report = send_from_own_buffers(arguments[1], memory, way == "registered");
  } else {
    report = publish(arguments[1], memory, way == "drop" ? WhenFull::drop : WhenFull::wait);
  }
  std::ofstream(arguments[5]) << report;
  return 0;
} catch (const Error& error) {
  log::info("error: {}", error.what());
  return 1;
}

}  // namespace headrace::test
