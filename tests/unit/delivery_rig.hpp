// A fixture with a Publisher and its subscribers in one process, connected by real UCX on each
// route.
#pragma once

#include <gmock/gmock.h>
#include <ucp/api/ucp_version.h>

#include <thread>

#include "core/guarded.hpp"
#include "core/ledger.hpp"
#include "core/units.hpp"
#include "headrace/publisher.hpp"
#include "marks.hpp"
#include "support.hpp"

namespace headrace::test {

inline constexpr Duration kDeadline = 60s;
/// Older versions of UCX use only TCP when peer error handling is on.
inline constexpr bool kUcxSharesMemory = UCP_API_VERSION >= UCP_VERSION(1, 18);

template <typename Condition>
bool eventually(Condition condition) {
  for (const Time deadline = now() + kDeadline; now() < deadline;
       std::this_thread::sleep_for(1ms)) {
    if (condition()) return true;
  }
  return false;
}

/// Sets an environment variable for a scope. None of the library's threads may be running when the
/// scope begins or ends.
class Variable {
 public:
  // NOLINTBEGIN(concurrency-mt-unsafe)
  Variable(const char* name, const char* value) : name_(name) { setenv(name, value, 1); }
  ~Variable() { unsetenv(name_); }
  // NOLINTEND(concurrency-mt-unsafe)
  Variable(Variable&&) = delete;

 private:
  const char* name_;
};

struct Route {
  const char* name;
  MemoryKind memory = MemoryKind::host;
  bool in_place = false;
  const char* transports = nullptr;
};

inline void PrintTo(const Route& route, std::ostream* out) {  // NOLINT: GoogleTest's name.
  *out << route.name;
}

inline auto every_route() {
  return testing::Values(Route{"in_place", MemoryKind::host, true}, Route{"rendezvous"},
                         Route{"tcp", MemoryKind::host, false, "tcp"},
                         Route{"pinned_in_place", MemoryKind::pinned, true},
                         Route{"pinned_rendezvous", MemoryKind::pinned},
                         // CUDA IPC cannot map memory into the process that owns it, so only the
                         // system tests read device memory in place.
                         Route{"device_rendezvous", MemoryKind::device},
                         Route{"device_tcp", MemoryKind::device, false, "tcp,cuda_copy"});
}

class Delivery : public testing::TestWithParam<Route> {
 protected:
  static constexpr std::uint64_t kFrameBytes = 1000;
  static ArrayType frame_type() { return {DType::uint16, {20, 25}}; }

  void SetUp() override {
    if (memory() != MemoryKind::host) {
      if (const std::string why = why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
    }
    if (GetParam().in_place && !kUcxSharesMemory) GTEST_SKIP() << "this UCX shares no memory";
    if (GetParam().transports != nullptr) transports_.emplace("UCX_TLS", GetParam().transports);
  }

  void TearDown() override {
    if (HasFailure()) ADD_FAILURE() << "The log:\n" << lines();
  }

  static MemoryKind memory() { return GetParam().memory; }

  Publisher& open(PublisherOptions options = {.frame = frame_type()}) {
    options.memory = memory();
    if (options.pool_bytes == PublisherOptions().pool_bytes) options.pool_bytes = 32 * kMiB;
    options.log = log();
    publisher_ = std::make_unique<Publisher>("127.0.0.1:0", options);
    return *publisher_;
  }
  Publisher& publisher() { return *publisher_; }

  SubscriberOptions on_route(SubscriberOptions options) {
    options.memory = memory();
    options.in_place = GetParam().in_place;
    options.log = log();
    // The default capacity is slow to allocate.
    if (options.capacity == 0 && options.capacity_bytes == 0) options.capacity_bytes = 2 * kMiB;
    return options;
  }

  /// Returns once the subscriber has joined.
  Subscriber subscribe(const SubscriberOptions& options = {}) {
    Subscriber subscriber(publisher().address(), on_route(options));
    EXPECT_TRUE(eventually([&] { return subscriber.stream().has_value(); })) << lines();
    return subscriber;
  }

  void publish(std::size_t frames) {
    Slot slot = publisher().borrow_frames(frames);
    for (std::size_t i = 0; i < frames; ++i)
      mark(slot.frame(i), kFrameBytes, next_id_ + i, memory());
    EXPECT_EQ(publisher().publish(std::move(slot)), next_id_);
    next_id_ += frames;
  }

  void publish_message(const std::vector<ArrayType>& parts) {
    Slot slot = publisher().borrow(parts);
    for (std::size_t i = 0; i < parts.size(); ++i) {
      mark(slot.part(i), parts[i].size_bytes(), next_id_ + i, memory());
    }
    publisher().publish(std::move(slot));
    ++next_id_;
  }
  void publish_bytes(std::uint64_t bytes) { publish_message({{DType::uint8, {bytes}}}); }

  void set_next_id(std::uint64_t id) { publisher().set_next_id(next_id_ = id); }

  static Batch next(Subscriber& subscriber) {
    auto batch = subscriber.next(kDeadline);
    if (!batch) throw Error("no batch came");
    EXPECT_TRUE(is_intact(*batch)) << "from frame " << batch->frames().front().id;
    return std::move(*batch);
  }

  /// Reads to the end of the stream on another thread, and returns the frames' ids.
  static std::future<std::vector<std::uint64_t>> drain(Subscriber& subscriber) {
    return std::async(std::launch::async, [&] {
      std::vector<std::uint64_t> ids;
      while (const auto batch = subscriber.next(kDeadline)) {
        EXPECT_TRUE(is_intact(*batch));
        for (const FrameInfo& frame : batch->frames()) ids.push_back(frame.id);
      }
      EXPECT_TRUE(subscriber.ended());
      return ids;
    });
  }

  GroupCounts counts(const std::string& group = kDefaultGroup) {
    return publisher().report().groups[group];
  }

  /// Closes the publisher, and checks that the counts balance and that no pool memory has leaked.
  void finish() {
    publisher().close();
    const PublisherReport report = publisher().report();
    for (const auto& [name, group] : report.groups)
      EXPECT_EQ(group.total(), report.published) << name;
    EXPECT_EQ(report.pool_in_use, report.pool_quarantined);
  }

  Log log() {
    return [this](std::string_view line) {
      lines_.with([&](std::string& lines) { lines.append(line).append("\n"); });
    };
  }
  std::string lines() { return lines_.get(); }
  bool is_logged(std::string_view text) {
    return eventually([&] { return lines().find(text) != std::string::npos; });
  }

 private:
  Guarded<std::string> lines_;
  std::optional<Variable> transports_;
  std::unique_ptr<Publisher> publisher_;
  std::uint64_t next_id_ = 0;
};

template <typename Fault = Error, typename Action>
void expect_error(Action action, const std::string& cause) {
  EXPECT_THAT([&] { static_cast<void>(action()); },
              testing::ThrowsMessage<Fault>(testing::HasSubstr(cause)));
}

}  // namespace headrace::test
