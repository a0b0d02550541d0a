#include "stages/integrate/integrator.hpp"

#include "stages/launch.hpp"
#include "stages/results.hpp"

namespace headrace {

Integrator::Integrator(const Options& options, Processor& processor)
    : options_(options), processor_(processor) {
  const DType component = component_of(options.input.dtype);
  const std::size_t elements = options.input.bytes() / size_of(component);
  totals_ = Buffer(processor.memory(), elements * sizeof(double));
  if (options.mean) {
    counts_ = Buffer(processor.memory(), elements * sizeof(std::uint32_t));
    losses_.emplace(processor, elements, size_of(component));
  }
  common_ = {.from = {component, options.input.marks},
             .elements = static_cast<std::uint32_t>(elements),
             .mean = options.mean,
             .totals = totals_.as<double>(),
             .counts = counts_.as<std::uint32_t>()};
}

void Integrator::operator()(const Frames& frames, std::span<const FrameInfo> infos,
                            Results& results) {
  frames_ = frames;
  infos_ = infos;
  std::size_t first = 0;  // Earlier frames of the batch have been added.
  for (std::size_t index = 0; index < infos.size(); ++index) {
    const std::uint64_t number = infos[index].id / options_.id_step;
    const std::uint64_t place = number % options_.frames + options_.shift;
    const std::uint64_t id = number / options_.frames + place / options_.frames;
    // Only a publisher can repeat an id, which must not pass for another frame of the group.
    if (open_ && (id != open_->id || number <= open_->latest))
      finish(std::exchange(first, index), index, results);
    restarts_ = infos[index].restarts;
    if (!open_ && given_ == std::pair(restarts_, id)) {
      results.skip(
          "its sum had been given already, at a live change or because ids rise by less than their "
          "step");
      first = index + 1;
      continue;
    }
    Group& group = open_ ? *open_ : open_.emplace(Group{id});
    note_losses(group, infos[index]);
    group.latest = number;
    ++group.count;
    if (place % options_.frames == options_.frames - 1)
      finish(std::exchange(first, index + 1), index + 1, results);
  }
  if (infos.empty()) finish(0, 0, results);
  if (open_) add(*open_, first, infos.size(), nullptr);
  launch_queued();
}

void Integrator::note_losses(Group& group, const FrameInfo& frame) const {
  if (options_.mean) {
    group.missing = group.count == 0 ? frame.missing : common_missing(group.missing, frame.missing);
  } else if (!frame.complete()) {
    group.missing.insert(group.missing.end(), frame.missing.begin(), frame.missing.end());
    // Merging now and then bounds the list, at a constant cost for each range.
    if (group.missing.size() > 2 * group.merged_ranges) {
      merge_missing(group.missing);
      limit_missing(group.missing, Stage::kMaxMissingRanges);
      group.merged_ranges = group.missing.size();
    }
  }
}

void Integrator::finish(std::size_t first, std::size_t end, Results& results) {
  if (!open_) return;
  Group& group = *open_;
  add(group, first, end, frames_.to + results.size() * options_.output_bytes);
  Result& result = results.add(group.count);
  result.id = group.id;
  result.fields[options_.count_field] = group.count;
  result.handles_loss = 1;
  if (group.count < options_.frames) group.missing.emplace_back();
  const std::size_t from_width = size_of(options_.input.dtype);
  const std::size_t to_width = options_.output_bytes / options_.input.elements();
  for (ByteRange& range : group.missing)
    range = {range.offset / from_width * to_width, range.size / from_width * to_width};
  result.mark_missing(std::move(group.missing));
  given_ = {restarts_, group.id};
  open_.reset();
}

void Integrator::add(Group& group, std::size_t first, std::size_t end, std::byte* result) {
  const auto add_run = [&](std::size_t offset, std::size_t count, const std::uint8_t* lost) {
    do {
      Accumulation call = common_;
      call.frames = std::min<std::size_t>(count, Accumulation::kMaxFrames);
      call.begins = !std::exchange(group.begun, true);
      call.ends = result != nullptr && first + offset + call.frames == end;
      call.lost = lost;
      queue(call, frames_.from + (first + offset) * options_.input.bytes(),
            call.ends ? result : frames_.to);
      offset += call.frames;
      count -= call.frames;
    } while (count > 0);
  };
  // A sum needs no mask, because what a loss has touched is blanked afterwards.
  if (!losses_ || first == end) return add_run(0, end - first, nullptr);
  losses_->for_each_run(infos_.subspan(first, end - first), add_run);
}

void Integrator::queue(const Accumulation& call, const std::byte* from, std::byte* to) {
  const bool whole = call.begins && call.ends && call.lost == nullptr;
  if (whole && queued_) {
    auto& [earlier, place] = *queued_;
    if (earlier.frames == call.frames && earlier.sums < Accumulation::kMaxFrames &&
        from == place.from + options_.input.bytes() * earlier.sums * earlier.frames) {
      ++earlier.sums;
      return;
    }
  }
  launch_queued();
  queued_ = {call, {from, to, call.frames, nullptr, frames_.threads}};
  // The mask is valid only for the work that is queued now.
  if (!whole) launch_queued();
}

void Integrator::launch_queued() {
  if (!queued_) return;
  run_on(processor_, cpu::accumulate, HEADRACE_CUDA_ONLY(cuda::accumulate), queued_->first,
         queued_->second);
  queued_.reset();
}

}  // namespace headrace
