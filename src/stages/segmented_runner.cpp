#include "stages/segmented_runner.hpp"

#include <algorithm>

#include "memory/trace.hpp"

namespace headrace {

std::uint32_t SegmentedRunner::max_output_frames(const Chain& chain, std::uint32_t max_frames) {
  return max_frames +
         static_cast<std::uint32_t>(std::ranges::count_if(chain.stages, &Stage::gives_results));
}

SegmentedRunner::SegmentedRunner(const Chain& chain, Processor& processor,
                                 const ChainRunner::Options& options, Sink& sink)
    : processor_(processor),
      sink_(sink),
      sized_(chain.sized_output() != nullptr),
      host_flags_(options.gpu ? MemoryKind::pinned : MemoryKind::host,
                  max_output_frames(chain, options.max_frames) * sizeof(std::uint32_t)) {
  ChainRunner::Options part = options;
  part.timed = true;
  for (part.end = 0; part.end <= chain.stages.size(); ++part.end) {
    if (part.end < chain.stages.size() && !chain.stages[part.end].gives_results()) continue;
    add_segment(chain, part);
    part.first = part.end + 1;
    ++part.max_frames;
  }
  for (std::size_t index = 0; index < last_writer_.value_or(0); ++index) {
    if (!segments_[index].writes()) continue;
    segments_[index].output =
        Buffer(processor.memory(),
               (options.max_frames + index) * segments_[index + 1].head->input.bytes());
  }
}

void SegmentedRunner::add_segment(const Chain& chain, ChainRunner::Options options) {
  const bool after_vetoes = !segments_.empty() && segments_.back().vetoes;
  Segment& segment = segments_.emplace_back();
  const auto rest = std::span(chain.stages).first(options.end).subspan(options.first);
  segment.vetoes = std::ranges::any_of(rest, &Stage::vetoes);
  segment.rest = std::make_unique<ChainRunner>(chain, processor_, options);
  if (options.first > 0) {
    const std::size_t index = options.first - 1;
    const Stage& head = chain.stages[index];
    const std::uint32_t capacity = options.max_frames;
    segment.head = &head;
    segment.name = chain.name_of_stage(index);
    segment.vetoes |= head.vetoes;
    segment.results =
        std::make_unique<Results>(head, segment.name, chain.fields_before(index), capacity);
    segment.stopwatch = processor_.make_stopwatch();
    if (after_vetoes)
      segment.gathered = Buffer(processor_.memory(), (capacity - 1) * head.input.bytes());
    if (segment.head_writes() && segment.rest->writes())
      segment.given = Buffer(processor_.memory(), capacity * head.output.bytes());
    auto* const totals = segment.rest->keep_flags().as<std::uint32_t>() + capacity;
    segment.step = head.open_results(
        {processor_, options.gpu, capacity - 1, totals, {}, &segment.lost_before});
  }
  if (segment.writes()) last_writer_ = segments_.size() - 1;
}

std::byte* SegmentedRunner::destination(std::size_t index, std::byte* from) {
  if (index == last_writer_) return sink_.make_room();
  return segments_[index].writes() ? segments_[index].output.data() : from;
}

void SegmentedRunner::run(ClosedFrames frames, std::byte* data) {
  std::byte* const to = destination(0, data);
  segments_.front().rest->run(frames.frames, data, to, frames.lost_before);
  pass_on(0, std::move(frames), to);
}

void SegmentedRunner::finish() {
  for (std::size_t index = 1; index < segments_.size(); ++index) flush(index);
}

void SegmentedRunner::flush(std::size_t index) {
  Results& results = *segments_[index].results;
  // A stage may hold more results than one call has room for.
  for (bool full = true; full;)
    full = call(index, nullptr, 0) == results.capacity() && results.untaken() > 0;
  results.drop_untaken();
}

std::size_t SegmentedRunner::call(std::size_t index, std::byte* from, std::size_t count) {
  Segment& segment = segments_[index];
  Results& results = *segment.results;
  ChainRunner& rest = *segment.rest;
  std::byte* const to = destination(index, from);
  std::byte* given = from;
  if (segment.head_writes()) given = rest.writes() ? segment.given.data() : to;
  sink_.check_wanted();
  rest.keep_all(results.capacity());
  segment.lost_before = results.latest_lost_before(count);
  {
    const TraceRange range(segment.head->info.type.c_str());
    segment.stopwatch->start();
    segment.step({from, given, static_cast<std::uint32_t>(count),
                  rest.keep_flags().as<std::uint32_t>(), processor_.threads()},
                 results.latest(count), results);
    segment.stopwatch->stop();
  }
  ClosedFrames made = results.collect();
  // The bytes of a frame that is only read do not outlast its batch.
  if (!segment.head_writes()) results.drop_untaken();
  const std::size_t size = made.frames.size();
  if (size == 0) return 0;
  sink_.check_wanted();
  rest.run_on_kept(made.frames, given, to, made.lost_before);
  pass_on(index, std::move(made), to);
  return size;
}

void SegmentedRunner::pass_on(std::size_t index, ClosedFrames frames, std::byte* data) {
  const Segment& done = segments_[index];
  if (index + 1 == segments_.size()) {
    return sink_.take(std::move(frames), data,
                      done.vetoes || sized_ ? &done.rest->keep_flags() : nullptr);
  }
  if (done.vetoes) data = drop_vetoed(index, frames, data);
  Segment& next = segments_[index + 1];
  const std::size_t bytes = next.head->input.bytes();
  for (std::size_t first = 0, end = 0; first < frames.frames.size(); first = end) {
    const std::uint32_t restarts = frames.frames[first].restarts;
    while (end < frames.frames.size() && frames.frames[end].restarts == restarts) ++end;
    if (std::exchange(next.restarts, restarts).value_or(restarts) != restarts) flush(index + 1);
    next.results->hold(frames, first, end - first);
    call(index + 1, data + first * bytes, end - first);
  }
}

std::byte* SegmentedRunner::drop_vetoed(std::size_t index, ClosedFrames& frames, std::byte* data) {
  const std::size_t count = frames.frames.size();
  const Copy to_host{segments_[index].rest->keep_flags().data(), host_flags_.data(),
                     static_cast<std::uint32_t>(count * sizeof(std::uint32_t))};
  processor_.copy({&to_host, 1});
  processor_.wait();
  const std::vector<std::uint32_t> kept = frames.keep(host_flags_.as<std::uint32_t>());
  vetoed_ += count - kept.size();
  if (kept.empty() || kept.back() + 1 == kept.size()) return data;

  const Segment& next = segments_[index + 1];
  const auto bytes = static_cast<std::uint32_t>(next.head->input.bytes());
  std::byte* const gathered = next.gathered.data();
  std::vector<Copy> copies;
  copies.reserve(kept.size());
  for (const std::size_t frame : kept)
    copies.push_back({data + frame * bytes, gathered + copies.size() * bytes, bytes});
  processor_.copy(copies);
  if (last_writer_ > index) return gathered;
  // No later stage writes, so the frames must end up in the sink's memory again.
  for (std::size_t i = 0; i < copies.size(); ++i)
    copies[i] = {gathered + i * bytes, data + i * bytes, bytes};
  processor_.copy(copies);
  return data;
}

ChainRunner& SegmentedRunner::runner_of(std::size_t stage) const {
  const auto runs = [&](const Segment& segment) { return segment.rest->runs(stage); };
  return *std::ranges::find_if(segments_, runs)->rest;
}

std::uint64_t SegmentedRunner::merged() const {
  std::uint64_t sum = 0;
  for (const Segment& segment : segments_) sum += segment.results ? segment.results->merged() : 0;
  return sum;
}

std::uint64_t SegmentedRunner::vetoed() const {
  std::uint64_t sum = vetoed_;
  for (const Segment& segment : segments_) sum += segment.results ? segment.results->vetoed() : 0;
  return sum;
}

std::vector<StageLoad> SegmentedRunner::loads() const {
  std::vector<StageLoad> all;
  for (const Segment& segment : segments_) {
    if (segment.stopwatch) all.push_back({segment.name, segment.stopwatch->total()});
    segment.rest->add_loads(all);
  }
  return all;
}

}  // namespace headrace
