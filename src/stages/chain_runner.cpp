#include "stages/chain_runner.hpp"

#include <algorithm>
#include <utility>

#include "memory/trace.hpp"

namespace headrace {
namespace {

/// Turns the missing ranges of a stage's input into those of its output, sorted and merged.
void propagate_losses(const Stage& stage, std::vector<ByteRange>& missing) {
  const std::size_t from_width = size_of(stage.input.dtype);
  ElementRanges gaps;
  for (const ByteRange& range : missing) {
    if (range.size > 0) gaps.push_back({range.offset / from_width, range.size / from_width});
  }
  const std::uint64_t elements = stage.output.elements();
  if (!gaps.empty() && stage.spread) {
    gaps = stage.spread(gaps);
  } else if (!gaps.empty() && elements != stage.input.elements()) {
    gaps = {{0, elements}};
  }
  std::ranges::sort(gaps, {}, &ByteRange::offset);

  const std::size_t width = size_of(stage.output.dtype);
  missing.clear();
  for (const ByteRange& gap : gaps) {
    // The ranges are blanked later, so one that left its frame would damage the next.
    if (gap.size == 0 || gap.offset >= elements) continue;
    const ByteRange range{gap.offset * width, std::min(gap.size, elements - gap.offset) * width};
    if (missing.empty() || missing.back().offset + missing.back().size < range.offset) {
      missing.push_back(range);
    } else {
      ByteRange& last = missing.back();
      last.size = std::max(last.size, range.offset + range.size - last.offset);
    }
  }
  if (missing.empty()) missing.emplace_back();  // An empty range keeps the frame incomplete.
}

}  // namespace

ChainRunner::ChainRunner(const Chain& chain, Processor& processor, const Options& options)
    : chain_(chain),
      processor_(processor),
      keep_flags_(processor.memory(), 2 * sizeof(std::uint32_t) * options.max_frames),
      flagged_(options.max_frames) {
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
  const StageContext context{processor_, options.gpu, options.max_frames,
                             keep_flags_.as<std::uint32_t>() + options.max_frames, flagged_};
  for (std::span rest(chain_.stages); !rest.empty();) {
    std::size_t taken = 1;
    std::optional<PixelWork> pixels = rest.front().pixels;
    for (; options.fuse && pixels && taken < rest.size(); ++taken) {
      const std::optional<PixelWork>& next = rest[taken].pixels;
      if (!next || !pixels->absorb(*next)) break;
    }
    passes_.push_back(
        {rest.first(taken), pixels ? pixels->open(context) : rest.front().open(context)});
    rest = rest.subspan(taken);
  }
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
    encode(kNan, type.marks || (use_lowest && std::is_signed_v<T>), element);
    std::uint64_t bits = 0;
    std::memcpy(&bits, &element, sizeof element);
    processor_.fill(ranges_, bits, sizeof element);
  });
}

void ChainRunner::take_flagged(std::span<FrameInfo> frames, const Stage& reader) {
  for (std::size_t i = 0; i < frames.size(); ++i) {
    std::vector<std::uint64_t>& words = frames[i].fields;
    flagged_[i].clear();
    if (words.size() <= chain_.kept_fields) continue;
    for (std::size_t at = chain_.kept_fields; at + 1 < words.size(); at += 2)
      flagged_[i].push_back({words[at], words[at + 1]});
    words.resize(chain_.kept_fields);
    // They move through earlier stages, such as a crop, just as lost ranges do.
    for (const Stage* stage = chain_.stages.data(); stage != &reader; ++stage)
      propagate_losses(*stage, flagged_[i]);
  }
}

void ChainRunner::run(std::span<FrameInfo> frames, std::byte* from, std::byte* to) {
  if (const Stage* reader = chain_.flag_reader()) take_flagged(frames, *reader);
  keep_all(frames.size());
  std::byte* data = from;
  std::size_t side = 0;
  for (const Pass& pass : passes_) {
    const Stage& first = pass.stages.front();
    const TraceRange range(first.info.type.c_str());
    if (first.lost_input != Stage::LostInput::anything)
      blank(frames, first.input, data, first.lost_input == Stage::LostInput::lowest);
    std::byte* next = data;
    if (first.writes != Stage::Writes::nothing) {
      next = &pass == last_writer_ ? to : buffers_.at(side).data();
      side = 1 - side;
    }
    pass.step({data, next, static_cast<std::uint32_t>(frames.size()),
               keep_flags_.as<std::uint32_t>(), processor_.threads()},
              frames);
    data = next;
    for (FrameInfo& frame : frames) {
      if (frame.complete()) continue;
      for (const Stage& stage : pass.stages) propagate_losses(stage, frame.missing);
    }
  }
  if (!chain_.sparse()) blank(frames, chain_.output(), to, false);
  const std::size_t bytes = chain_.output().bytes();
  for (FrameInfo& frame : frames) frame.size = bytes;
}

}  // namespace headrace
