#include <nlohmann/json.hpp>
#include <thread>
#include <variant>

#include "core/compressed_frame.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "headrace/subscriber.hpp"
#include "memory/gpu.hpp"
#include "report/path_json.hpp"
#include "tools/cli/received_files.hpp"
#include "tools/cli/support.hpp"
#include "tools/make_verifier.hpp"
#include "transport/batch/batch.hpp"
#include "transport/path/path.hpp"

namespace headrace::cli {
namespace {

// After a signal, `recv` goes on taking the frames in flight for at most this long.
constexpr Duration kLeavingDeadline = 2s;

std::uint32_t parse_small_count(std::string_view text) {
  const std::uint64_t count = parse_count(text);
  if (count > UINT32_MAX) reject("{} is too large", text);
  return static_cast<std::uint32_t>(count);
}

Place parse_place(std::string_view text) {
  const std::size_t slash = text.find('/');
  if (slash == std::string_view::npos) reject("write K/N, such as 0/4 for the first of four");
  return {parse_small_count(text.substr(0, slash)), parse_small_count(text.substr(slash + 1))};
}

std::optional<bool> low_latency_of(const RecvArguments& arguments) {
  if (arguments.latency.empty()) return std::nullopt;
  return parse_option("--latency", arguments.latency, parse_low_latency);
}

SubscriberModes modes_of(const RecvArguments& arguments) {
  SubscriberModes modes{.follow = arguments.follow};
  if (arguments.join) modes.join.emplace();
  if (arguments.join_timeout.empty()) return modes;
  if (!arguments.join) reject("--join-timeout needs --join");
  modes.join = {parse_option("--join-timeout", arguments.join_timeout, parse_duration)};
  return modes;
}

SubscriberOptions subscriber_options(const RecvArguments& arguments) {
  SubscriberOptions options;
  if (arguments.group == "") reject("--group: it needs a name");
  options.group = arguments.group.value_or("");
  if (arguments.latest) options.sharing = Sharing::latest_only;
  if (!arguments.by_id.empty()) {
    options.sharing = Sharing::by_id;
    options.place = parse_option("--by-id", arguments.by_id, parse_place);
    options.place.run = parse_option("--run", arguments.run, parse_small_count);
  }
  options.in_place = !arguments.copy;
  if (!arguments.require.empty()) {
    options.require = parse_option("--require", arguments.require, parse_require);
  }
  if (!arguments.connect_timeout.empty()) {
    options.connect_timeout =
        parse_option("--connect-timeout", arguments.connect_timeout, parse_duration);
  }
  if (arguments.token_file) {
    options.token = parse_option("--token-file", *arguments.token_file, read_token);
  }
  options.gpu = arguments.gpu;
  if (!arguments.capacity.empty()) {
    options.capacity = parse_option("--capacity", arguments.capacity, parse_count);
    if (options.capacity == 0) reject("--capacity: it must be at least 1 frame");
  }
  options.memory = parse_option("--memory", arguments.memory, parse_memory_kind);
  if (options.memory == MemoryKind::automatic) {
    options.memory = gpu::best_memory(gpu::open_if_usable(options.gpu));
  }
  return options;
}

std::uint64_t wanted_frames(const RecvArguments& arguments) {
  if (arguments.frames.empty()) return UINT64_MAX;
  const std::uint64_t frames = parse_option("--frames", arguments.frames, parse_count);
  if (frames == 0) reject("--frames: it must be at least 1");
  return frames;
}

/// One short line. The peer's text is quoted, so that it cannot control a terminal.
std::string summary_of(const StreamEvent& event) {
  const AcquisitionInfo& asked = event.acquisition;
  if (event.kind == StreamEvent::Kind::change) return "the stages' values have changed";
  if (event.kind == StreamEvent::Kind::start) {
    return fmt::format(
        "acquisition {} starts{}{}", asked.id,
        asked.frames > 0 ? fmt::format(", for {} frames", asked.frames) : "",
        asked.file.empty() ? "" : fmt::format(", in {:?}", asked.file.substr(0, 200)));
  }
  if (!event.error.empty())
    return fmt::format("acquisition {} has failed: {:?}", asked.id, event.error.substr(0, 200));
  return fmt::format(
      "acquisition {} has ended, with {} frames complete, {} incomplete and {} missing", asked.id,
      event.frames.complete, event.frames.incomplete, event.frames.missing);
}

/// Saves, verifies or delays each batch, as the options ask.
class Consumer {
 public:
  Consumer(const RecvArguments& arguments, MemoryKind memory, const std::atomic<bool>& stop)
      : delay_(parse_option("--delay", arguments.delay, parse_duration)),
        wanted_(wanted_frames(arguments)),
        verify_(arguments.verify),
        joins_(arguments.join),
        memory_(memory),
        stop_(stop),
        relays_(joins_ ? 1 : arguments.addresses.size()),
        files_(arguments, memory) {}

  /// Prepares for a relay's stream, which changes with the stages' values or a new relay.
  void expect(std::size_t relay, const StreamInfo& stream) {
    if (relay >= relays_.size()) relays_.resize(relay + 1);
    std::optional<StreamInfo>& known = relays_[relay].stream;
    std::unique_ptr<Verifier>& verifier = relays_[relay].verifier;
    if (known == stream) return;
    known = stream;
    if (has_messages(stream) && (verify_ || files_.saves())) {
      fail("this stream's messages vary in shape, so --save and --verify cannot take them");
    }
    if (verify_) {
      if (verifier) add(invalid_, verifier->invalid());
      verifier.reset();
      try {
        StreamInfo plain = stream;
        if (is_compressed(stream)) describe_as_plain(plain);
        verified_in_ = is_compressed(stream) ? MemoryKind::host : memory_;
        verifier = std::make_unique<Verifier>(make_verifier(plain, verified_in_));
      } catch (const InputError& error) {
        fail("--verify cannot check this stream: {}", error.what());
      }
    }
    files_.expect(stream);
  }

  void consume(Batch arrived) {
    // The batch is kept in a member, so that after an exception it outlives the subscriber and is
    // never confirmed as delivered.
    Batch& batch = current_.emplace(std::move(arrived));
    expect(batch.relay(), batch.stream());
    Verifier* const verifier = relays_[batch.relay()].verifier.get();
    if (!first_batch_) first_batch_ = now();
    const std::size_t count = std::min<std::uint64_t>(batch.size(), wanted_);
    wanted_ -= count;
    surplus_ = {batch.relay(), batch.size() - count};
    files_.append(batch, count);
    if (verifier != nullptr) verify(*verifier, batch, count);
    const Time due = now() + delay_ * count;
    while (now() < due && !stop_)
      std::this_thread::sleep_for(std::min<Duration>(due - now(), 50ms));
    if (verifier != nullptr && verifier->stream() != nullptr)
      batch.release_after(verifier->stream());
    batch.release();
    last_batch_ = now();
  }

  void consume(const RelayEvent& heard) {
    const RelayEvent::State& state = RelayEvent::State::of(heard);
    const std::size_t relay = joins_ ? 0 : state.relay;
    if (relay >= relays_.size()) relays_.resize(relay + 1);
    if (!relays_[relay].stream) expect(relay, *state.stream);
    const std::string from = relays_.size() > 1 ? fmt::format("relay {}: ", relay) : "";
    if (state.missed > 0)
      log::warn("{}{} events are left out, as this consumer fell behind", from, state.missed);
    event_log_.info("{}{}", from, summary_of(state.event));
    files_.note(state, relay);
  }

  /// Whether all the frames that --frames asks for have come.
  [[nodiscard]] bool has_enough() const { return wanted_ == 0; }
  /// Takes out of a report the frames of the last batch that were beyond --frames.
  [[nodiscard]] SubscriberReport without_surplus(SubscriberReport report) const {
    report.frames -= surplus_.frames;
    if (!joins_ && surplus_.frames > 0) report.relays.at(surplus_.relay).frames -= surplus_.frames;
    return report;
  }
  [[nodiscard]] bool verifies_on_gpu() const { return verified_in_ != MemoryKind::host; }

  /// Tells the file of the frames that were lost after the last batch.
  void end(const SubscriberReport& report) {
    // Joined frames are one stream, whose gaps are the totals.
    files_.end(joins_ ? std::vector<RelayReport>{report} : report.relays);
  }

  Invalid invalid() {
    Invalid all = invalid_;
    for (const Relay& relay : relays_) {
      if (relay.verifier) add(all, relay.verifier->invalid());
    }
    return all;
  }

  /// Creates the file and the verifiers as soon as a relay has announced its stream, so that they
  /// exist even if no frame comes. Returns whether every relay has announced one.
  bool prepare_for_relays(const Subscriber& subscriber) {
    bool all = true;
    for (std::size_t relay = 0; relay < relays_.size(); ++relay) {
      if (relays_[relay].stream) continue;
      const auto stream = subscriber.stream(relay);
      if (stream) expect(relay, *stream);
      all &= stream.has_value();
    }
    return all;
  }
  [[nodiscard]] bool lacks_its_file() const { return files_.lacks_its_file(); }
  [[nodiscard]] Duration elapsed() const {
    return last_batch_ - first_batch_.value_or(last_batch_);
  }

 private:
  struct Relay {
    std::optional<StreamInfo> stream;
    std::unique_ptr<Verifier> verifier;
  };

  struct Surplus {
    std::size_t relay = 0;
    std::uint64_t frames = 0;
  };

  void verify(Verifier& verifier, const Batch& batch, std::size_t count) {
    const std::span frames = batch.frames().first(count);
    if (!batch.compressed()) return verifier.check(batch.data(), frames);
    plain_.resize(count * ArrayType{batch.stream().dtype, batch.stream().shape}.size_bytes());
    batch.decompress(plain_);
    verifier.check(plain_.data(), frames);
  }

  static void add(Invalid& sum, const Invalid& more) {
    if (more.frames > 0) sum = {sum.frames + more.frames, more.example_id};
  }

  Duration delay_;
  std::uint64_t wanted_;  // How many more frames to take.
  bool verify_;
  bool joins_;
  MemoryKind memory_;
  const std::atomic<bool>& stop_;
  std::vector<Relay> relays_;
  ReceivedFiles files_;
  log::Throttle event_log_{log::Logger(), 100, 1s};
  MemoryKind verified_in_ = memory_;
  std::vector<std::byte> plain_;
  Surplus surplus_;
  std::optional<Batch> current_;
  Invalid invalid_;  // The counts of verifiers that have been replaced.
  std::optional<Time> first_batch_;
  Time last_batch_;
};

using Json = nlohmann::ordered_json;

Json to_json(const RelayReport& report) {
  Json json{{"frames", {{"received", report.frames}, {"gaps", report.gaps}}},
            {"reconnects", report.reconnects},
            {"restarts", report.restarts},
            {"in_place", report.in_place},
            {"capacity", report.capacity}};
  json.update(path_keys(report.path));
  return json;
}

void consume_all(Subscriber& subscriber, Consumer& consumer, const std::atomic<bool>& stop) {
  Ticker showing(1s);
  showing.due();
  Time deadline = Time::max();
  for (bool over = false; !over;) {
    if (stop && deadline == Time::max()) {
      subscriber.leave();
      deadline = now() + kLeavingDeadline;
    }
    over = subscriber.ended() || now() >= deadline || consumer.has_enough();
    const bool all_known = consumer.prepare_for_relays(subscriber);
    auto item = over ? std::nullopt : subscriber.receive(all_known ? 100ms : 20ms);
    if (!item) continue;
    std::visit([&](auto& one) { consumer.consume(std::move(one)); }, *item);
    if (showing.due() && log::on_terminal()) {
      const SubscriberReport report = subscriber.report();
      log::progress(fmt::format("{:>11} frames  {} gaps", format_count(report.frames),
                                format_count(report.gaps)));
    }
  }
}

/// Drops the frames that are still in flight, so that the relay does not count them as lost.
void leave_in_order(Subscriber& subscriber) try {
  subscriber.leave();
  for (const Time deadline = now() + kLeavingDeadline; subscriber.next(deadline - now());) {
  }
} catch (const Error& error) {  // All the frames that were asked for have come.
  log::warn("{}", error.what());
}

}  // namespace

Exit recv(const RecvArguments& arguments) {
  const std::atomic<bool>& stop = stop_on_signals();
  const SubscriberOptions options = subscriber_options(arguments);
  const std::optional<bool> low_latency = low_latency_of(arguments);
  const SubscriberModes modes = modes_of(arguments);
  const ReportFile report_file(arguments.report, {arguments.save.file, arguments.metadata,
                                                  arguments.token_file.value_or("")});
  check_distinct("--metadata", arguments.metadata,
                 {arguments.save.file, arguments.token_file.value_or("")});
  Consumer consumer(arguments, options.memory, stop);
  Subscriber subscriber(arguments.addresses, options, modes);
  if (low_latency) subscriber.set_low_latency(*low_latency);

  const auto conclude = [&] {
    const Invalid invalid = consumer.invalid();
    const SubscriberReport report = consumer.without_surplus(subscriber.report());
    const double gbit = gbit_per_second(report.bytes, consumer.elapsed());
    Json json = to_json(report);
    json["frames"]["invalid"] = invalid.frames;
    json["memory"] = name_of(options.memory);
    json["seconds"] = in_seconds(consumer.elapsed());
    json["gbit_per_s"] = gbit;
    json["relays"] = Json::array();
    const std::vector<PartCounts> parts = subscriber.part_counts();
    for (std::size_t relay = 0; relay < report.relays.size(); ++relay) {
      Json one = to_json(report.relays[relay]);
      one["address"] = subscriber.relay_address(relay);
      one["failure"] = subscriber.relay_failure(relay);
      if (relay < parts.size()) {
        one["parts"] = {{"absent", parts[relay].absent},
                        {"late", parts[relay].late},
                        {"unmatched", parts[relay].unmatched}};
      }
      json["relays"].push_back(std::move(one));
    }
    report_file.write(json_text(json, 2) + "\n");
    std::string verdict;
    if (arguments.verify && report.frames > 0) {
      verdict =
          fmt::format(" Verified on the {}: {} invalid.",
                      consumer.verifies_on_gpu() ? "GPU" : "CPU", format_count(invalid.frames));
    }
    log::end_progress();
    print(fmt::format("Received {} frames{} with {} gaps, at {:.2f} Gbit/s.{}\n",
                      format_count(report.frames),
                      report.path.transport.empty() ? "" : " over " + report.path.transport,
                      format_count(report.gaps), gbit, verdict));
    return invalid;
  };
  try {
    consume_all(subscriber, consumer, stop);
  } catch (const Error&) {
    conclude();
    consumer.end(subscriber.report());
    throw;
  }
  if (consumer.lacks_its_file()) {
    log::warn("{} was not written, since no relay was reached", arguments.save.file);
  }
  const Invalid invalid = conclude();
  // What is lost after the last frame that was asked for is no gap in the file.
  consumer.end(consumer.has_enough() ? SubscriberReport() : subscriber.report());
  if (consumer.has_enough()) leave_in_order(subscriber);
  if (invalid.frames > 0) {
    fail(
        "{} frames differ from the test pattern, such as frame {}. Is the sender `headrace send`, "
        "with the relay's pipeline file?",
        format_count(invalid.frames), invalid.example_id);
  }
  return Exit::done;
}

}  // namespace headrace::cli
