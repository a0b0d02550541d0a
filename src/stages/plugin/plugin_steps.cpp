// Calls a plugin's `open`, `process`, `flush` and `close`.
#include <algorithm>

#include "core/headroom.hpp"
#include "stages/launch.hpp"
#include "stages/plugin/planned_plugin.hpp"
#include "stages/results.hpp"
#include "stages/select/selection.hpp"

namespace headrace {
namespace {

static_assert(sizeof(headrace_range) == sizeof(ByteRange));

/// A batch with what its `add_result` needs.
struct ResultBatch : headrace_batch {
  ResultBatch(const headrace_batch& batch, Results& ledger)
      : headrace_batch(batch), results(ledger) {
    most_results = results.capacity();
    add_result = [](const headrace_batch* self, std::uint32_t taken) noexcept {
      return static_cast<const ResultBatch*>(self)->add(taken);
    };
    mark_missing = [](headrace_result* result, std::uint64_t offset, std::uint64_t size) noexcept {
      if (result != nullptr) static_cast<Result*>(result)->mark_missing(offset, size);
    };
  }

  /// An exception must not pass through the plugin, so it is kept for later.
  headrace_result* add(std::uint32_t taken) const noexcept {
    try {
      if (!error) return &results.add(taken);
    } catch (...) {
      error = std::current_exception();
    }
    return nullptr;
  }

  Results& results;
  mutable std::exception_ptr error;
};

class OpenPlugin {
 public:
  OpenPlugin(std::shared_ptr<const PlannedPlugin> plugin, const StageContext& context)
      : plugin_(std::move(plugin)),
        setup_(plugin_->setup),
        state_(plugin_->stage.context),
        context_(context),
        most_rejects_(context.max_frames + 1),
        rejects_(context.processor.memory(), 2 * sizeof(std::uint32_t) * most_rejects_),
        frames_(context.max_frames) {
    for (const headrace_frame& frame : frames_) pointers_.push_back(&frame);
    setup_.gpu = context.gpu.value_or(-1);
    setup_.most_frames = context.max_frames;
    if (plugin_->stage.open == nullptr) return;
    if (const char* why = plugin_->stage.open(&setup_, &state_))
      reject("{}: {}", plugin_->location, why);
  }
  OpenPlugin(OpenPlugin&&) = delete;
  ~OpenPlugin() {
    if (plugin_->stage.close != nullptr) plugin_->stage.close(state_);
  }

  void process(const Frames& frames, std::span<const FrameInfo> infos) {
    clear_rejects(frames.count);
    const std::span lost = *context_.lost_before;
    context_.processor.enqueue([this, frames, own = std::vector(infos.begin(), infos.end()),
                                lost_before = std::vector(lost.begin(), lost.end())] {
      const headrace_batch batch = describe(frames, own, lost_before);
      check(plugin_->stage.process(state_, &batch));
    });
    apply_rejects(frames, frames.count);
  }

  void give_results(const Frames& frames, std::span<const FrameInfo> infos, Results& results) {
    const auto function = frames.count > 0 ? plugin_->stage.process : plugin_->stage.flush;
    if (function == nullptr) return;
    clear_rejects(results.capacity());
    const ResultBatch batch(describe(frames, infos, *context_.lost_before), results);
    const char* const why = function(state_, &batch);
    if (batch.error && why != nullptr)
      fail("{}. The stage then failed: {}", message_of(batch.error), why);
    if (batch.error) std::rethrow_exception(batch.error);
    check(why);
    apply_rejects(frames, results.size());
  }

 private:
  void check(const char* why) const {
    if (why != nullptr) fail("{}: the stage failed: {}", plugin_->location, why);
  }

  void clear_rejects(std::size_t count) {
    const std::span<std::byte> all{rejects_.data(), count * sizeof(std::uint32_t)};
    if (plugin_->has(HEADRACE_STAGE_VETOES)) context_.processor.fill({&all, 1}, 0, 1);
  }

  /// The plugin's rejections reach the keep flags through a selection: each rejection word is
  /// treated as a frame of one element, which passes if it is 0.
  void apply_rejects(const Frames& frames, std::uint32_t count) {
    if (!plugin_->has(HEADRACE_STAGE_VETOES) || count == 0) return;
    run_on(context_.processor, cpu::count, HEADRACE_CUDA_ONLY(cuda::count),
           Selection{.dtype = DType::uint32, .elements = 1, .lowest = 0, .highest = 0}, 1U,
           Frames{rejects_.data(), nullptr, count, frames.keep, frames.threads},
           Counts{rejects_.as<std::uint32_t>() + most_rejects_, context_.totals, nullptr});
  }

  headrace_batch describe(const Frames& frames, std::span<const FrameInfo> infos,
                          std::span<const std::uint64_t> lost_before) {
    for (std::size_t i = 0; i < infos.size(); ++i) {
      const FrameInfo& info = infos[i];
      frames_[i] = {info.id,
                    info.received.time_since_epoch().count(),
                    info.restarts,
                    static_cast<std::uint32_t>(info.missing.size()),
                    reinterpret_cast<const headrace_range*>(info.missing.data()),
                    info.fields.data(),
                    lost_before.empty() ? 0 : lost_before[i]};
    }
    return {frames.count,
            frames.from,
            plugin_->has(HEADRACE_STAGE_READS_ONLY) ? nullptr : frames.to,
            frames.keep,
            plugin_->has(HEADRACE_STAGE_VETOES) ? rejects_.as<std::uint32_t>() : nullptr,
            pointers_.data(),
            context_.processor.stream()};
  }

  std::shared_ptr<const PlannedPlugin> plugin_;
  headrace_setup setup_;
  void* state_;
  StageContext context_;
  std::size_t most_rejects_;
  Buffer rejects_;  // The second half is scratch memory for the selection.
  std::vector<headrace_frame> frames_;
  std::vector<const headrace_frame*> pointers_;
};

}  // namespace

Step open_plugin(std::shared_ptr<const PlannedPlugin> plugin, const StageContext& context) {
  return std::bind_front(&OpenPlugin::process,
                         std::make_shared<OpenPlugin>(std::move(plugin), context));
}

ResultStep open_result_plugin(std::shared_ptr<const PlannedPlugin> plugin,
                              const StageContext& context) {
  return std::bind_front(&OpenPlugin::give_results,
                         std::make_shared<OpenPlugin>(std::move(plugin), context));
}

}  // namespace headrace
