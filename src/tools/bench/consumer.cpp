#include "tools/bench/consumer.hpp"

#include <deque>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "core/guarded.hpp"
#include "core/thread.hpp"
#include "headrace/subscriber.hpp"
#include "memory/buffer.hpp"
#include "pattern/stamps.hpp"
#include "tools/bench/meters.hpp"
#include "tools/make_verifier.hpp"

namespace headrace::bench {
namespace {

/// Checks every byte of a batch: against the test pattern if it comes from a relay, or against the
/// stamps if it comes from a publisher.
class BatchChecker {
 public:
  BatchChecker(const StreamInfo& stream, MemoryKind memory) {
    if (!stream.test_pattern.empty()) {
      verifier_.emplace(make_verifier(stream, memory));
    } else if (memory != MemoryKind::host) {
      faults_ = Buffer(MemoryKind::pinned, sizeof(std::uint32_t));
      stream_ = gpu::make_stream();
    }
  }

  void take(Batch& batch) {
    const StampedFrames frames{batch.frames().front().id, static_cast<std::uint32_t>(batch.size()),
                               static_cast<std::uint32_t>(batch.frames().front().size / 8)};
    if (verifier_) {
      verifier_->check(batch.data(), batch.frames());
    } else if (stream_) {
      check_stamps_on_gpu(frames, batch.data(), faults_.as<std::uint32_t>(), stream_.get());
    } else {
      wrong_ |= !has_stamps(frames, batch.data());
    }
    if (CUstream_st* const stream = verifier_ ? verifier_->stream() : stream_.get())
      batch.release_after(stream);
    batch.release();
  }

  bool found_wrong_bytes() {
    if (verifier_) return verifier_->invalid().frames > 0;
    if (!stream_) return wrong_;
    stream_.reset();  // Destroying the stream waits for its work.
    return *faults_.as<std::uint32_t>() != 0;
  }

 private:
  std::optional<Verifier> verifier_;
  Buffer faults_;
  std::shared_ptr<CUstream_st> stream_;
  bool wrong_ = false;
};

}  // namespace

Consumption consume(const std::string& address, MemoryKind memory, int repeats, unsigned threads,
                    bool in_place) {
  Subscriber subscriber(address, {.memory = memory, .in_place = in_place, .connect_timeout = 60s});
  struct Meters {
    RateMeter rate;
    Histogram delays;
    Time warm;
  };
  Guarded<Meters> guarded;
  const auto work = [&] {
    std::optional<BatchChecker> checker;
    while (!subscriber.ended()) {
      auto batch = subscriber.next(checker ? 1s : 1ms);
      if (const auto stream = checker ? std::nullopt : subscriber.stream())
        checker.emplace(*stream, memory);
      if (!batch || !checker) continue;
      guarded.with([&, time = now()](Meters& meters) {
        if (meters.warm == Time()) meters.warm = time + 100ms;
        meters.rate.add(batch->size_bytes(), time);
        if (time < meters.warm) return;
        for (const FrameInfo& frame : batch->frames()) meters.delays.add(time - frame.received);
      });
      checker->take(*batch);
    }
    if (checker && checker->found_wrong_bytes())
      fail(
          "frames arrived with wrong bytes, which is a bug in Headrace or a fault in this machine");
  };
  std::deque<NamedThread> workers;
  for (unsigned thread = 1; thread < threads; ++thread) workers.emplace_back("hr-consume", work);
  work();
  for (NamedThread& worker : workers) worker.join();
  const Meters meters = guarded.get();
  const SubscriberReport report = subscriber.report();
  const std::string connections = report.path.transport == "tcp" ? report.path.protocol : "";
  return {{{}, meters.rate.runs(repeats), {}, meters.delays.latency(), connections},
          report.path.transport,
          subscriber.stream().value_or(StreamInfo()).frame_bytes(),
          report.in_place};
}

std::string to_json(const Consumption& consumption) {
  nlohmann::json json{{"runs", consumption.measured.runs},
                      {"note", consumption.measured.note},
                      {"transport", consumption.transport},
                      {"in_place", consumption.in_place}};
  if (const auto& latency = consumption.measured.latency)
    json["latency"] = {latency->p50, latency->p99, latency->p999};
  return json.dump();
}

ConsumerProcess::ConsumerProcess(const std::string& address, MemoryKind memory,
                                 const Options& options, unsigned threads,
                                 const std::vector<std::string>& variables, bool in_place)
    : child_(own_program(),
             {"bench", "--consume", address, "--memory", std::string(name_of(memory)), "--threads",
              std::to_string(threads), options.quick ? "--quick" : "--json",
              in_place ? "--copy=false" : "--copy"},
             variables) {}

void ConsumerProcess::check() {
  child_.read([&](const std::string& line) { last_line_ = line; });
  if (child_.status().value_or(0) != 0) fail("the consumer failed: {}", last_line_);
}

Consumption ConsumerProcess::finish() {
  if (!child_.wait(60s, [&](const std::string& line) { last_line_ = line; }))
    fail("the consumer did not exit within 60 s: {}", last_line_);
  check();
  const auto json = nlohmann::json::parse(child_.output());
  Consumption consumption{{{}, json.at("runs")}, json.at("transport")};
  consumption.measured.note = json.at("note");
  consumption.in_place = json.at("in_place");
  if (json.contains("latency"))
    consumption.measured.latency = {json["latency"][0], json["latency"][1], json["latency"][2]};
  return consumption;
}

}  // namespace headrace::bench
