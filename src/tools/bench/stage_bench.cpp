// Measures each stage alone on large batches, against a copy that reads and writes as many bytes.
// Chains are measured against the same stages unfused.
#include <algorithm>
#include <cstring>

#include "compute/backend.hpp"
#include "core/fail.hpp"
#include "stages/segmented_runner.hpp"
#include "tools/bench/memory_folder.hpp"
#include "tools/bench/options.hpp"
#include "tools/bench/stage_cases.hpp"

namespace headrace::bench {
namespace {

std::string name_of(const StageCase& one) { return std::string("stage, ") + one.name; }

/// Builds the case's chain, with one pixel in a thousand masked.
Chain chain_of(const StageCase& one) {
  std::optional<MemoryFolder> folder;
  if (!one.detector.empty())
    std::ignore = folder.emplace().write("detector", std::as_bytes(std::span(one.detector)));
  Chain chain = Chain::read(Setting::parse("[" + one.stages + "]", one.name), one.input,
                            {folder ? folder->path() : ""});
  for (Stage& stage : chain.stages) {
    if (!stage.pixels) continue;
    auto& subtract = stage.pixels->subtract;
    if (!subtract) continue;
    auto masked = std::make_shared<std::vector<float>>(*subtract);
    for (std::size_t i = 0; i < masked->size(); i += 997) (*masked)[i] = kNan;
    subtract = masked;
  }
  return chain;
}

void transfer(const Processor& processor, std::byte* to, const std::byte* from, std::size_t bytes) {
  if (processor.stream() != nullptr) return gpu::copy_on(processor.stream(), to, from, bytes);
  std::memcpy(to, from, bytes);
}

/// A batch that repeats a signal, and what is needed to run a chain on it as a relay would.
class StageTrial final : SegmentedRunner::Sink {
 public:
  StageTrial(const Chain& chain, const Signal& signal, const std::optional<Gpu>& gpu,
             std::uint32_t frames, bool fuse)
      : chain_(chain), frames_(frames) {
    const auto frame_bytes = static_cast<std::uint32_t>(chain.input.bytes());
    const std::optional<Transform> transform = fuse ? chain.as_transform(false) : std::nullopt;
    const BackendSpec spec{frame_bytes, transform ? frames : 0,
                           transform.value_or(Transform{chain.input.dtype})};
    backend_ = gpu ? make_cuda_backend(spec, *gpu) : make_cpu_backend(spec);
    output_ = Buffer(processor().memory(), (frames + 1) * chain.output_bytes());
    const ChainRunner::Options options{frames, gpu ? std::optional(gpu->index) : std::nullopt,
                                       fuse};
    if (chain.gives_results()) {
      segmented_.emplace(chain, processor(), options, static_cast<Sink&>(*this));
      input_ = Buffer(processor().memory(), frames * chain.input.bytes());
    } else if (!transform) {
      runner_.emplace(chain, processor(), options);
      if (runner_->writes()) input_ = Buffer(processor().memory(), frames * chain.input.bytes());
    }
    const Buffer source = processor().load(signal);
    for (std::uint32_t frame = 0; frame < frames; ++frame) {
      const std::byte* from = source.data() + std::size_t{frame} * frame_bytes % signal.size();
      frames_[frame].id = frame;
      if (!transform) {
        transfer(processor(), input() + std::size_t{frame} * frame_bytes, from, frame_bytes);
      } else {
        fill_slot(frame, from, frame_bytes);
        finishes_.finishes.push_back({frame, output_.data() + std::size_t{frame} * frame_bytes});
      }
    }
    wait();
  }

  [[nodiscard]] Processor& processor() const { return backend_->processor(); }
  void wait() const { backend_->wait(); }

  void run() {
    if (segmented_)
      return segmented_->run({frames_, std::vector<std::uint64_t>(frames_.size())}, input());
    if (runner_) return runner_->run(frames_, input(), output_.data());
    submit(finishes_);
  }

  /// Returns the output of the first frames, followed by their keep flags.
  [[nodiscard]] std::vector<std::byte> outcome(std::size_t frames) const {
    const std::size_t bytes = frames * chain_.output_bytes();
    wait();
    std::vector<std::byte> all(bytes + frames * sizeof(std::uint32_t));
    transfer(processor(), all.data(), output_.data(), bytes);
    if (runner_ && chain_.has_variable_output())
      transfer(processor(), &all[bytes], runner_->keep_flags().data(), all.size() - bytes);
    processor().wait();
    return all;
  }

 private:
  std::byte* make_room() override { return output_.data(); }
  void take(ClosedFrames /*frames*/, std::byte* /*data*/, const Buffer* /*keep_flags*/) override {}
  void check_wanted() override {}

  [[nodiscard]] std::byte* input() const { return (input_.size() > 0 ? input_ : output_).data(); }

  void submit(const Work& work) {
    while (submitted_ - backend_->completed() == backend_->depth()) wait();
    backend_->submit(work);
    ++submitted_;
  }

  void fill_slot(std::uint32_t slot, const std::byte* from, std::uint32_t bytes) {
    constexpr std::uint32_t kPayload = 32 * kKiB;
    Work work;
    for (std::uint32_t at = 0; at < bytes; at += kPayload) {
      work.place(slot,
                 {.data = from + at,
                  .position = at,
                  .size = static_cast<std::uint16_t>(std::min(kPayload, bytes - at)),
                  .residence = Residence::device},
                 false);
    }
    submit(work);
  }

  const Chain& chain_;
  std::vector<FrameInfo> frames_;
  Buffer input_;
  Buffer output_;
  std::unique_ptr<Backend> backend_;
  std::optional<ChainRunner> runner_;
  std::optional<SegmentedRunner> segmented_;
  Work finishes_;
  std::uint64_t submitted_ = 0;
};

/// The results must be identical, except that transforms and sums over rings differ in their last
/// bits.
bool agree(const Chain& chain, const std::vector<std::byte>& one,
           const std::vector<std::byte>& other) {
  const std::string& type = chain.stages.back().info.type;
  if (type != "spectrum" && type != "pfb" && type != "azimuthal") return one == other;
  const std::span values(reinterpret_cast<const float*>(one.data()), one.size() / sizeof(float));
  float peak = 0;
  for (const float value : values) peak = std::fmax(peak, value);
  const float floor = (type == "pfb" ? 1e-5F : 1e-9F) * peak;
  return std::equal(values.begin(), values.end(), reinterpret_cast<const float*>(other.data()),
                    [&](float a, float b) {
                      return std::isnan(a) ? std::isnan(b)
                                           : std::abs(a - b) <= 1e-3F * std::abs(a) + floor;
                    });
}

/// How many input frames make one output frame.
std::uint32_t group_of(const Chain& chain) { return std::max(chain.stages.back().ids_merged, 1U); }

/// The bytes that the chain must read and write for each frame. A selection writes almost nothing.
std::size_t traffic_of(const Chain& chain) {
  const std::size_t written =
      chain.has_variable_output() ? 0 : chain.output_bytes() / group_of(chain);
  return written + (chain.stages.front().info.type == "crop" ? written : chain.input.bytes());
}

Result measure(const StageCase& one, const Options& options) {
  const Chain chain = chain_of(one);
  const Signal signal = make_spots({one.input.dtype, one.input.shape}, one.signal);
  // A batch is far larger than the caches.
  const std::size_t batch_bytes = options.gpu ? kGiB : (options.quick ? 32 : 256) * kMiB;
  const auto checked = static_cast<std::uint32_t>(one.signal.every * group_of(chain));
  const auto frames = std::max<std::uint32_t>(
      batch_bytes / traffic_of(chain) / group_of(chain) * group_of(chain), checked);
  const std::size_t traffic = frames * traffic_of(chain);
  StageTrial trial(chain, signal, options.gpu, frames, true);
  Processor& processor = trial.processor();
  std::optional<StageTrial> unfused;
  Buffer copied;
  if (chain.stages.size() > 1) {
    unfused.emplace(chain, signal, options.gpu, frames, false);
  } else {
    copied = Buffer(processor.memory(), traffic);
  }
  const std::size_t half = traffic / 2 / 256 * 256;

  const int rounds = options.gpu ? 10 : 1;
  const auto rate = [&](const StageTrial& on, auto step) {
    const Time start = now();
    for (int round = 0; round < rounds; ++round) step();
    on.wait();
    return gbit_per_second(rounds * traffic, now() - start);
  };
  Result result{
      {name_of(one)}, {unfused ? "unfused" : "copy"}, chain.input.bytes(), traffic_of(chain)};
  for (int repeat = options.quick ? 3 : 7; repeat >= 0; --repeat) {
    result.measured.runs.push_back(rate(trial, [&] { trial.run(); }));
    result.baseline.runs.push_back(
        unfused ? rate(*unfused, [&] { unfused->run(); }) : rate(trial, [&] {
          transfer(processor, copied.data() + half, copied.data(), half);
        }));
  }
  for (Measurement* rates : {&result.measured, &result.baseline})
    rates->runs.erase(rates->runs.begin());  // The first run is a warm-up.

  StageTrial reference(chain, signal, std::nullopt, checked, false);
  reference.run();
  if (!agree(chain, reference.outcome(one.signal.every), trial.outcome(one.signal.every)))
    fail("{} differs from the CPU's unfused result, which is a fault in Headrace", one.name);
  return result;
}

}  // namespace

void measure_stages(const Options& options) {
  for (const StageCase& one : stage_cases()) {
    if (options.wants(name_of(one), true)) options.report(measure(one, options));
  }
}

}  // namespace headrace::bench
