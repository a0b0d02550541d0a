#include <nlohmann/json.hpp>
#include <thread>

#include "cli/support.hpp"
#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "headrace/subscriber.hpp"
#include "memory/gpu.hpp"
#include "pattern/verifier.hpp"

namespace headrace::cli {
namespace {

SubscriberOptions subscriber_options(const RecvArguments& arguments) {
  SubscriberOptions options;
  options.group = arguments.group;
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

/// Does with each batch what the options ask.
class Consumer {
 public:
  Consumer(const RecvArguments& arguments, MemoryKind memory, const std::atomic<bool>& stop)
      : save_(checked(arguments.save)),
        delay_(parse_option("--delay", arguments.delay, parse_duration)),
        verify_(arguments.verify),
        memory_(memory),
        stop_(stop) {}

  /// A relay that restarts may announce another stream.
  void expect(const StreamInfo& stream) {
    if (stream_ == stream) return;
    stream_ = stream;
    if (verify_) {
      invalid_ = invalid();
      verifier_.reset();
      try {
        verifier_ = std::make_unique<Verifier>(stream, memory_);
      } catch (const InputError& error) {
        fail("--verify cannot check this stream: {}", error.what());
      }
    }
    if (save_ && !file_) file_ = std::make_unique<NpyFile>(*save_, stream);
    if (file_ && (file_->stream().shape != stream.shape || file_->stream().dtype != stream.dtype)) {
      fail("the relay came back with another frame shape or type, which one .npy file cannot hold");
    }
  }

  void consume(Batch arrived) {
    // If this throws, the batch stays here until the subscriber has gone, and is never confirmed.
    Batch& batch = in_hand_.emplace(std::move(arrived));
    expect(batch.stream());
    if (!first_batch_) first_batch_ = now();
    if (file_) file_->append(batch.data(), batch.size(), memory_);
    if (verifier_) verifier_->check(batch.data(), batch.frames());
    const Time due = now() + delay_ * batch.size();
    while (now() < due && !stop_)
      std::this_thread::sleep_for(std::min<Duration>(due - now(), 50ms));
    if (verifier_ && verifier_->stream() != nullptr) batch.release_after(verifier_->stream());
    batch.release();
    last_batch_ = now();
  }

  Invalid invalid() {
    const Invalid latest = verifier_ ? verifier_->invalid() : Invalid{};
    return {invalid_.frames + latest.frames, (latest.frames > 0 ? latest : invalid_).example_id};
  }
  [[nodiscard]] bool has_stream() const { return stream_.has_value(); }
  [[nodiscard]] Duration elapsed() const {
    return last_batch_ - first_batch_.value_or(last_batch_);
  }

 private:
  std::optional<SaveOptions> save_;
  Duration delay_;
  bool verify_;
  MemoryKind memory_;
  const std::atomic<bool>& stop_;
  std::optional<StreamInfo> stream_;
  std::unique_ptr<Verifier> verifier_;
  std::unique_ptr<NpyFile> file_;
  std::optional<Batch> in_hand_;
  Invalid invalid_;  // Under earlier verifiers.
  std::optional<Time> first_batch_;
  Time last_batch_;
};

void consume_all(Subscriber& subscriber, Consumer& consumer, const std::atomic<bool>& stop) {
  Ticker showing(1s);
  showing.due();
  for (bool over = false; !over;) {
    over = stop || subscriber.ended();
    // The file and the verifier are made on connecting, so that they exist for no frames too.
    if (!consumer.has_stream()) {
      if (const auto stream = subscriber.stream()) consumer.expect(*stream);
    }
    auto batch = over ? std::nullopt : subscriber.next(consumer.has_stream() ? 100ms : 5ms);
    if (!batch) continue;
    consumer.consume(std::move(*batch));
    if (showing.due() && log::on_terminal()) {
      const SubscriberReport report = subscriber.report();
      log::progress(fmt::format("{:>11} frames  {} gaps", format_count(report.frames),
                                format_count(report.gaps)));
    }
  }
}

}  // namespace

Exit recv(const RecvArguments& arguments) {
  const std::atomic<bool>& stop = stop_on_signals();
  if (arguments.addresses.size() > 1)
    reject("this version reads one relay; start one `recv` for each");
  const SubscriberOptions options = subscriber_options(arguments);
  const ReportFile report_file(arguments.report, {arguments.save.file});
  Consumer consumer(arguments, options.memory, stop);
  Subscriber subscriber(arguments.addresses.front(), options);

  const auto conclude = [&] {
    const Invalid invalid = consumer.invalid();
    const SubscriberReport report = subscriber.report();
    const double gbit = gbit_per_second(report.bytes, consumer.elapsed());
    report_file.write(
        nlohmann::ordered_json{
            {"frames",
             {{"received", report.frames}, {"gaps", report.gaps}, {"invalid", invalid.frames}}},
            {"reconnects", report.reconnects},
            {"path", {{"transport", report.transport}, {"zero_copy", report.zero_copy}}},
            {"memory", name_of(options.memory)},
            {"seconds", in_seconds(consumer.elapsed())},
            {"gbit_per_s", gbit}}
            .dump(2) +
        "\n");
    std::string verdict;
    if (arguments.verify && report.frames > 0) {
      verdict = fmt::format(" Verified on the {}: {} invalid.",
                            options.memory == MemoryKind::host ? "CPU" : "GPU",
                            format_count(invalid.frames));
    }
    log::end_progress();
    print(fmt::format("Received {} frames{} with {} gaps, at {:.2f} Gbit/s.{}\n",
                      format_count(report.frames),
                      report.transport.empty() ? "" : " over " + report.transport,
                      format_count(report.gaps), gbit, verdict));
    return invalid;
  };
  try {
    consume_all(subscriber, consumer, stop);
  } catch (const Error&) {
    conclude();
    throw;
  }
  if (!consumer.has_stream() && !arguments.save.file.empty()) {
    log::warn("{} was not written, since no relay was reached", arguments.save.file);
  }
  if (const Invalid invalid = conclude(); invalid.frames > 0) {
    fail(
        "{} frames differ from the test pattern, such as frame {}. Is the sender `headrace send`, "
        "with the relay's pipeline file?",
        format_count(invalid.frames), invalid.example_id);
  }
  return Exit::done;
}

}  // namespace headrace::cli
