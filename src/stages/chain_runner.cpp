#include "stages/chain_runner.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

/// The first of some stages, as one piece of work.
struct Fused {
  Fused(std::span<const Stage> stages, bool fuse) : first(stages.front()), pixels(first.pixels) {
    for (; fuse && pixels && count < stages.size(); ++count) {
      const std::optional<PixelWork>& next = stages[count].pixels;
      if (!next || !pixels->absorb(*next)) break;
    }
  }

  [[nodiscard]] Step open(const StageContext& context) const {
    return pixels ? pixels->open(context) : first.open(context);
  }

  const Stage& first;
  std::optional<PixelWork> pixels;
  std::size_t count = 1;
};

}  // namespace

ChainRunner::ChainRunner(const Chain& chain, Processor& processor, const Options& options)
    : chain_(chain),
      processor_(processor),
      stages_(std::span(chain.stages)
                  .first(std::min(options.end, chain.stages.size()))
                  .subspan(options.first)),
      output_(options.end < chain.stages.size() ? chain.stages[options.end].input : chain.output()),
      input_fields_(chain.fields_before(options.first)),
      zeroes_losses_(chain.zeroes_losses()),
      keep_flags_(processor.memory(), 2 * sizeof(std::uint32_t) * options.max_frames),
      flagged_(options.max_frames),
      context_{processor_,         options.gpu,
               options.max_frames, keep_flags_.as<std::uint32_t>() + options.max_frames,
               flagged_,           &lost_before_} {
  plan_passes(options);
  std::array<std::size_t, 2> bytes{};
  std::size_t side = 0;
  for (const Pass& pass : passes_) {
    if (pass.stages.front().writes == Stage::Writes::nothing) continue;
    if (std::exchange(last_writer_, &pass) == nullptr) continue;
    bytes.at(side) = std::max(bytes.at(side), pass.stages.front().input.bytes());
    side = 1 - side;
  }
  for (side = 0; side < buffers_.size(); ++side)
    buffers_.at(side) = Buffer(processor.memory(), bytes.at(side) * options.max_frames);
  if (options.gpu) warm_up();
}

void ChainRunner::plan_passes(const Options& options) {
  for (std::span rest = stages_; !rest.empty();) {
    const Fused fused(rest, options.fuse);
    passes_.push_back({rest.first(fused.count), fused.open(context_)});
    if (options.timed) {
      Pass& pass = passes_.back();
      pass.stopwatch = processor_.make_stopwatch();
      for (const Stage& stage : pass.stages) {
        const auto index = static_cast<std::size_t>(&stage - chain_.stages.data());
        pass.name += (pass.name.empty() ? "" : " + ") + chain_.name_of_stage(index);
      }
    }
    rest = rest.subspan(fused.count);
  }
}

std::size_t ChainRunner::pass_of(std::size_t stage) const {
  const auto has_it = [wanted = &chain_.stages[stage]](const Pass& pass) {
    return wanted >= &pass.stages.front() && wanted <= &pass.stages.back();
  };
  return static_cast<std::size_t>(std::ranges::find_if(passes_, has_it) - passes_.begin());
}

bool ChainRunner::runs(std::size_t stage) const { return pass_of(stage) < passes_.size(); }

Step ChainRunner::open_changed(const Chain& changed, std::size_t stage) const {
  const std::span<const Stage> old = passes_.at(pass_of(stage)).stages;
  const auto first = static_cast<std::size_t>(old.data() - chain_.stages.data());
  const Fused fused(std::span(changed.stages).subspan(first, old.size()), true);
  if (fused.count != old.size()) {
    reject("with these values {} cannot share a pass with its neighbours; that needs a restart",
           chain_.name_of_stage(stage));
  }
  return fused.open(context_);
}

/// CUDA loads a kernel at its first launch, which would stall the first packets.
void ChainRunner::warm_up() {
  const Buffer from(processor_.memory(), chain_.widest_bytes());
  const Buffer to(processor_.memory(), chain_.widest_bytes());
  const Copy nothing{from.data(), to.data(), 0};
  processor_.copy({&nothing, 1});
  for (const Pass& pass : passes_) {
    if (pass.stages.front().is_plugin) continue;
    keep_all(1);
    pass.step({from.data(), to.data(), 1, keep_flags_.as<std::uint32_t>()}, {});
  }
  processor_.wait();
}

void ChainRunner::keep_all(std::size_t frames) {
  const std::span<std::byte> all{keep_flags_.data(), frames * sizeof(std::uint32_t)};
  processor_.fill({&all, 1}, 1, sizeof(std::uint32_t));
}

void ChainRunner::blank(std::span<const FrameInfo> frames, const FrameType& type, std::byte* data,
                        bool use_lowest) {
  ranges_.clear();
  for (std::size_t i = 0; i < frames.size(); ++i) {
    for (const ByteRange& range : frames[i].missing)
      ranges_.emplace_back(data + i * type.bytes() + range.offset, range.size);
  }
  if (ranges_.empty()) return;
  with_type(component_of(type.dtype), [&]<typename T>(T element) {
    encode(zeroes_losses_ ? 0.0F : kNan, type.marks || (use_lowest && std::is_signed_v<T>),
           element);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof element);
    processor_.fill(ranges_, bits, sizeof element);
  });
}

void ChainRunner::take_flagged(std::span<FrameInfo> frames, const Stage& reader) {
  for (std::size_t i = 0; i < frames.size(); ++i) {
    std::vector<std::uint64_t>& words = frames[i].fields;
    flagged_[i].clear();
    if (words.size() <= input_fields_) continue;
    for (std::size_t at = input_fields_; at + 1 < words.size(); at += 2)
      flagged_[i].push_back({words[at], words[at + 1]});
    words.resize(input_fields_);
    // They move through earlier stages, such as a crop, just as lost ranges do.
    for (const Stage* stage = chain_.stages.data(); stage != &reader; ++stage)
      stage->propagate_losses(flagged_[i]);
  }
}

void ChainRunner::run(std::span<FrameInfo> frames, std::byte* from, std::byte* to,
                      std::span<const std::uint64_t> lost_before) {
  if (!passes_.empty()) keep_all(frames.size());
  run_on_kept(frames, from, to, lost_before);
}

void ChainRunner::run_pass(const Pass& pass, std::span<FrameInfo> frames, std::byte* from,
                           std::byte* to) {
  const Stage& first = pass.stages.front();
  const TraceRange range(first.info.type.c_str());
  if (pass.stopwatch) pass.stopwatch->start();
  if (first.lost_input != Stage::LostInput::anything)
    blank(frames, first.input, from, first.lost_input == Stage::LostInput::lowest);
  pass.step({from, to, static_cast<std::uint32_t>(frames.size()), keep_flags_.as<std::uint32_t>(),
             processor_.threads()},
            frames);
  if (pass.stopwatch) pass.stopwatch->stop();
  for (FrameInfo& frame : frames) {
    if (frame.complete()) continue;
    for (const Stage& stage : pass.stages) stage.propagate_losses(frame.missing);
  }
}

void ChainRunner::run_on_kept(std::span<FrameInfo> frames, std::byte* from, std::byte* to,
                              std::span<const std::uint64_t> lost_before) {
  const Stage* const reader = chain_.flag_reader();
  if (reader != nullptr && reader >= stages_.data() && reader < stages_.data() + stages_.size())
    take_flagged(frames, *reader);
  lost_before_ = lost_before;
  std::byte* data = from;
  std::size_t side = 0;
  for (const Pass& pass : passes_) {
    std::byte* next = data;
    if (pass.stages.front().writes != Stage::Writes::nothing) {
      next = &pass == last_writer_ ? to : buffers_.at(side).data();
      side = 1 - side;
    }
    run_pass(pass, frames, std::exchange(data, next), next);
  }
  if (stages_.empty() || !stages_.back().sized) blank(frames, output_, to, false);
  const std::size_t bytes = output_.bytes();
  for (FrameInfo& frame : frames) frame.size = bytes;
}

void ChainRunner::add_loads(std::vector<StageLoad>& loads) const {
  for (const Pass& pass : passes_) {
    if (pass.stopwatch) loads.push_back({pass.name, pass.stopwatch->total()});
  }
}

}  // namespace headrace
