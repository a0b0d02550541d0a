#include "stages/pfb/pfb_step.hpp"

#include <array>
#include <complex>
#include <numbers>

#include "core/thread_pool.hpp"
#include "stages/launch.hpp"
#include "stages/pfb/pfb_loops.hpp"
#include "stages/pfb/spoilt_spectra.hpp"
#include "stages/results.hpp"
#include "stages/spectrum/cufft_plan.hpp"

namespace headrace {
namespace {

using Channelise = std::function<void(const FilterBank&, const Frames&)>;

Channelise open_channeliser(const FilterBank& bank, const StageContext& context) {
  Processor& processor = context.processor;
  if constexpr (kWithCuda) {
    if (CUstream_st* const stream = processor.stream()) {
      const std::uint32_t spectra = context.max_frames * bank.rows * bank.blocks;
      const auto plan = std::make_shared<cuda::CufftPlan>(bank.channels, true, spectra, stream);
      const auto work =
          std::make_shared<Buffer>(MemoryKind::device, spectra * bank.numbers() * sizeof(float));
      return [=](const FilterBank& loaded, const Frames& frames) {
        cuda::filter_blocks(loaded, frames, work->as<float>(), stream);
        check_launch();
        // As in `spectrum`, a partial batch is transformed as if it were full.
        plan->run(work->as<float>(), work->as<float>());
        cuda::write_channels(loaded, work->as<float>(), frames, stream);
        check_launch();
      };
    }
  }
  // The processor of a stage that gives results is synchronous on the CPU.
  return [own = std::make_shared<cpu::Channeliser>(bank, context.max_frames,
                                                   processor.threads()->size())](
             const FilterBank& loaded, const Frames& frames) { (*own)(loaded, frames); };
}

std::vector<std::complex<float>> twiddles_of(std::uint32_t channels) {
  std::vector<std::complex<float>> twiddles(channels);
  for (std::uint32_t k = 0; k < channels; ++k)
    twiddles[k] = std::polar(1.0, -std::numbers::pi * k / channels);
  return twiddles;
}

class FilterBankStep {
 public:
  FilterBankStep(const FilterBank& sizes, std::span<const float> weights, std::uint64_t id_step,
                 const StageContext& context)
      : bank_(sizes),
        lost_before_(*context.lost_before),
        spoilt_(sizes, id_step),
        weights_(context.processor.load(std::as_bytes(weights))),
        channelise_(open_channeliser(sizes, context)) {
    const std::vector<std::complex<float>> twiddles = twiddles_of(sizes.channels);
    twiddles_ = context.processor.load(std::as_bytes(std::span(twiddles)));
    const std::vector<std::byte> zeros(sizes.block_bytes() * sizes.rows * (sizes.taps - 1) + 1);
    for (Buffer& history : histories_) history = context.processor.load(zeros);
    bank_.weights = weights_.as<float>();
    bank_.twiddles = twiddles_.as<FilterBank::Complex>();
    if (context.gpu) warm_up(context.processor);
  }

  void operator()(const Frames& frames, std::span<const FrameInfo> infos, Results& results) {
    // A flush comes at a restart, an acquisition or a live change, which no spectrum may span.
    if (infos.empty()) return spoilt_.interrupt();
    for (std::size_t i = 0; i < infos.size(); ++i) {
      Result& result = results.add(1);
      result.handles_loss = 1;
      result.mark_missing(spoilt_.next(infos[i], lost_before_[i]));
    }
    run(frames);
  }

 private:
  void run(const Frames& frames) {
    std::swap(histories_[0], histories_[1]);
    bank_.history = histories_[0].data();
    bank_.next_history = histories_[1].data();
    channelise_(bank_, frames);
  }

  /// CUDA loads a kernel at its first launch, which would stall the first packets.
  void warm_up(Processor& processor) {
    const std::size_t blocks = std::size_t{bank_.rows} * bank_.blocks;
    const Buffer from(processor.memory(), blocks * bank_.block_bytes());
    const Buffer to(processor.memory(), blocks * bank_.numbers() * sizeof(float));
    run({from.data(), to.data(), 1, nullptr});
    processor.wait();
  }

  FilterBank bank_;
  const std::span<const std::uint64_t>& lost_before_;
  SpoiltSpectra spoilt_;
  Buffer weights_;
  Buffer twiddles_;
  std::array<Buffer, 2> histories_;
  Channelise channelise_;
};

}  // namespace

ResultStep open_filter_bank(const FilterBank& sizes, std::span<const float> weights,
                            std::uint64_t id_step, const StageContext& context) {
  return [step = std::make_shared<FilterBankStep>(sizes, weights, id_step, context)](
             const Frames& frames, std::span<const FrameInfo> infos, Results& results) {
    (*step)(frames, infos, results);
  };
}

}  // namespace headrace
