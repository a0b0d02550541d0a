// Measures each stage alone on large batches, against a copy that reads and writes as many bytes.
// Chains are measured against the same stages unfused.
#include <algorithm>
#include <cstring>

#include "compute/backend.hpp"
#include "core/fail.hpp"
#include "pattern/signal.hpp"
#include "stages/chain_runner.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {
namespace {

struct Case {
  const char* name;
  FrameType input;
  std::string stages;
  Spots signal;
};

std::vector<Case> stage_cases() {
  using enum DType;
  const std::vector<std::uint64_t> image{2048, 1024};
  const Spots bytes{128, 127, 2};
  // One pixel in a thousand is hit, and for Jungfrau has switched its gain.
  const Spots counts{3000, 50, 2, 2000, 0x4000};
  const std::string jungfrau =
      "{type: jungfrau, pedestal: [3000, 1000, 1000], gain: [41, -1.439, -0.1145]";
  const std::string flat = "{type: flat_field, dark: 2999.5, flat: 0.9}";
  const std::string half = "{type: convert, dtype: float16}";
  const std::string unpack = "{type: convert, dtype: int16, packing: big, from: ";
  const std::string normalize = "{type: normalize, mean: [0.485, 0.456, 0.406], std: 0.225";
  const std::string scale = "{type: scale_offset, scale: 1.25, offset: -32}";
  return {
      {"scale_offset uint16", {uint16, image}, scale, counts},
      {"scale_offset float32", {float32, image}, scale, counts},
      {"convert uint8 to float16", {uint8, image}, half, bytes},
      {"convert uint16 to uint8", {uint16, image}, "{type: convert, dtype: uint8}", bytes},
      {"convert uint16 to float32", {uint16, image}, "{type: convert, dtype: float32}", counts},
      {"convert int32 to int16", {int32, image}, "{type: convert, dtype: int16}", counts},
      {"convert float32 to bfloat16", {float32, image}, "{type: convert, dtype: bfloat16}", counts},
      {"convert int4 to int16", {uint8, {2048, 512}}, unpack + "int4}", bytes},
      {"convert int10 to int16", {uint8, {2048, 1280}}, unpack + "int10}", bytes},
      {"convert int12 to int16", {uint8, {2048, 1536}}, unpack + "int12}", bytes},
      {"flat_field uint16", {uint16, image}, flat, counts},
      {"jungfrau keV", {uint16, image}, jungfrau + "}", counts},
      {"jungfrau photons", {uint16, image}, jungfrau + ", energy: 12.4keV}", counts},
      {"crop uint16", {uint16, image}, "{type: crop, start: [8, 11], shape: [2000, 1000]}", counts},
      {"bin 2 x 2 uint16", {uint16, image}, "{type: bin, size: [2, 2]}", counts},
      {"bin 3 x 3 float32", {float32, {2046, 1023}}, "{type: bin, size: [3, 3]}", counts},
      {"normalize to float32", {uint8, {1080, 1920, 3}}, normalize + "}", bytes},
      {"normalize to float16", {uint8, {1080, 1920, 3}}, normalize + ", dtype: float16}", bytes},
      {"veto float32", {float32, image}, "{type: veto, threshold: 4000}", counts},
      {"sparsify float32", {float32, image}, "{type: sparsify, threshold: 4000}", counts},
      {"spectrum 1024, complex int16",
       {int16, {1U << 20U, 2}},
       "{type: spectrum, size: 1024}",
       counts},
      {"flat_field, convert", {uint16, image}, flat + "," + half, counts},
      {"jungfrau, scale_offset, convert",
       {uint16, image},
       jungfrau + "}," + scale + "," + half,
       counts},
  };
}

std::string name_of(const Case& one) { return std::string("stage, ") + one.name; }

/// Builds the case's chain, with one pixel in a thousand masked.
Chain chain_of(const Case& one) {
  Chain chain = Chain::read(Setting::parse("[" + one.stages + "]", one.name), one.input, {});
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
class Trial {
 public:
  Trial(const Chain& chain, const Signal& signal, const std::optional<Gpu>& gpu,
        std::uint32_t frames, bool fuse)
      : chain_(chain), frames_(frames) {
    const auto frame_bytes = static_cast<std::uint32_t>(chain.input.bytes());
    const std::optional<Transform> transform = fuse ? chain.as_transform(false) : std::nullopt;
    const BackendSpec spec{frame_bytes, transform ? frames : 0,
                           transform.value_or(Transform{chain.input.dtype})};
    backend_ = gpu ? make_cuda_backend(spec, *gpu) : make_cpu_backend(spec);
    output_ = Buffer(processor().memory(), frames * chain.output_bytes());
    if (!transform) {
      runner_.emplace(
          chain, processor(),
          ChainRunner::Options{frames, gpu ? std::optional(gpu->index) : std::nullopt, fuse});
      if (runner_->writes()) input_ = Buffer(processor().memory(), frames * chain.input.bytes());
    }
    const Buffer source = processor().load(signal);
    for (std::uint32_t frame = 0; frame < frames; ++frame) {
      const std::byte* from = source.data() + std::size_t{frame} * frame_bytes % signal.size();
      if (runner_) {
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
  [[nodiscard]] std::byte* input() const {
    return (runner_ && runner_->writes() ? input_ : output_).data();
  }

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
  Work finishes_;
  std::uint64_t submitted_ = 0;
};

/// The results must be identical, except that the two FFTs differ in their last bits.
bool agree(const Chain& chain, const std::vector<std::byte>& one,
           const std::vector<std::byte>& other) {
  if (chain.stages.back().info.type != "spectrum") return one == other;
  const std::span powers(reinterpret_cast<const float*>(one.data()), one.size() / sizeof(float));
  const float floor = 1e-9F * std::ranges::max(powers);
  return std::equal(powers.begin(), powers.end(), reinterpret_cast<const float*>(other.data()),
                    [&](float a, float b) { return std::abs(a - b) <= 1e-3F * a + floor; });
}

/// The bytes that the chain must read and write for each frame. A selection writes almost nothing.
std::size_t traffic_of(const Chain& chain) {
  const std::size_t written = chain.has_variable_output() ? 0 : chain.output_bytes();
  return written + (chain.stages.front().info.type == "crop" ? written : chain.input.bytes());
}

Result measure(const Case& one, const Options& options) {
  const Chain chain = chain_of(one);
  const Signal signal = make_spots({one.input.dtype, one.input.shape}, one.signal);
  // A batch is far larger than the caches.
  const std::size_t batch_bytes = options.gpu ? kGiB : (options.quick ? 32 : 256) * kMiB;
  const auto frames = static_cast<std::uint32_t>(
      std::max<std::size_t>(batch_bytes / traffic_of(chain), one.signal.every));
  const std::size_t traffic = frames * traffic_of(chain);
  Trial trial(chain, signal, options.gpu, frames, true);
  Processor& processor = trial.processor();
  std::optional<Trial> unfused;
  Buffer copied;
  if (chain.stages.size() > 1) {
    unfused.emplace(chain, signal, options.gpu, frames, false);
  } else {
    copied = Buffer(processor.memory(), traffic);
  }
  const std::size_t half = traffic / 2 / 256 * 256;

  const int rounds = options.gpu ? 10 : 1;
  const auto rate = [&](const Trial& on, auto step) {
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

  Trial reference(chain, signal, std::nullopt, static_cast<std::uint32_t>(one.signal.every), false);
  reference.run();
  if (!agree(chain, reference.outcome(one.signal.every), trial.outcome(one.signal.every)))
    fail("{} differs from the CPU's unfused result, which is a fault in Headrace", one.name);
  return result;
}

}  // namespace

void measure_stages(const Options& options) {
  for (const Case& one : stage_cases()) {
    if (options.wants(name_of(one), true)) options.report(measure(one, options));
  }
}

}  // namespace headrace::bench
