#include "monitor/latest_frame.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/compressed_frame.hpp"
#include "core/frame_span.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "headrace/error.hpp"
#include "memory/copy.hpp"
#include "memory/gpu.hpp"
#include "monitor/picture.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxFrameShown = 128 * kMiB;
// Drawing takes a fiftieth of a core at most.
constexpr int kPeriodPerDrawTime = 50;

}  // namespace

LatestFrame::LatestFrame(StreamInfo stream, const Sampling& sampling,
                         std::span<const ArrayType> stage_inputs, MemoryKind memory,
                         std::optional<int> gpu)
    : stream_(std::move(stream)),
      axis_(curve_axis_of(stream_)),
      sample_rate_(stream_, axis_.value_or(CurveAxis()), sampling, stage_inputs),
      memory_(memory),
      gpu_(gpu),
      thread_("hr-picture", [this] { draw_all(); }) {}

LatestFrame::~LatestFrame() {
  closing_ = true;
  doorbell_.notify();
}

void LatestFrame::offer(const FrameBatch& batch, Time time) {
  const Duration period = time - last_asked_.load() < 5s ? 500ms : 10s;
  if (batch.frames.empty() || time < last_taken_ + period || time < next_draw_.load()) return;
  const FrameInfo& frame = batch.frames.back();
  const std::uint64_t plain_bytes =
      is_compressed(stream_) ? ArrayType{stream_.dtype, stream_.shape}.size_bytes() : frame.size;
  if (plain_bytes > kMaxFrameShown) return;
  last_taken_ = time;
  next_draw_ = Time::max();
  const ByteRange range{FrameSpan(batch.frames).bytes() - frame.size, frame.size};
  auto taken = std::make_unique<Taken>(Taken{batch.memory.share(range), frame, time});
  taken_.with([&](std::unique_ptr<Taken>& slot) { slot = std::move(taken); });
  doorbell_.notify();
}

std::string LatestFrame::json() {
  last_asked_ = now();
  std::string text = json_.get();
  return text.empty() ? "null" : text;
}

void LatestFrame::draw(std::unique_ptr<Taken> taken) {
  const FrameInfo frame = taken->frame;
  const Time time = taken->time;
  copy_.resize(frame.size);
  copy_bytes(copy_.data(), {taken->memory.data(), frame.size}, memory_ == MemoryKind::device);
  taken.reset();
  Picture picture;
  try {
    picture = picture_of(copy_, frame, stream_, axis_);
  } catch (const Error& error) {
    return log::warn("the live page cannot show frame {}, as {}", frame.id, error.what());
  }
  nlohmann::json shown{
      {"id", std::to_string(frame.id)},  // JavaScript's numbers have 53 bits.
      {"complete", frame.complete()},   {"time", in_seconds(time.time_since_epoch())},
      {"width", picture.width},         {"height", picture.height},
      {"points", picture.points}};
  if (picture.curve) shown["curve"] = picture.curve->describe(sample_rate_.of(frame));
  json_.set(shown.dump());
}

void LatestFrame::draw_all() try {
  while (!closing_) {
    if (auto taken = taken_.take()) {
      if (gpu_) gpu::use(*gpu_);
      const Time start = now();
      draw(std::move(taken));
      next_draw_ = start + (now() - start) * kPeriodPerDrawTime;
    } else {
      doorbell_.wait(1s);
    }
  }
} catch (const std::exception& error) {
  json_.set("");
  log::warn("the live page shows no more frames: {}", error.what());
}

}  // namespace headrace
