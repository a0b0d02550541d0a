#include "headrace/pipeline.hpp"

#include <utility>

#include "core/fail.hpp"
#include "relay/relay.hpp"

namespace headrace {

struct Pipeline::State {
  State(Config config, const std::optional<SaveOptions>& save) : relay(std::move(config), save) {}

  Relay relay;
  std::atomic<bool> stop{false};
  bool has_run = false;
};

Pipeline::Pipeline(const std::filesystem::path& file, const PipelineOptions& options)
    : state_(std::make_unique<State>(
          Config::load(file, options.changes, options.stages, [] { return false; }),
          options.save.empty() ? std::nullopt
                               : std::optional(SaveOptions{options.save, options.overwrite}))) {}

Pipeline::~Pipeline() = default;

std::string Pipeline::address() const { return state_->relay.address().text(); }

std::string Pipeline::run(std::optional<std::chrono::nanoseconds> duration) {
  if (std::exchange(state_->has_run, true)) fail("a pipeline runs once; make another");
  state_->relay.run(state_->stop, duration, [](const Report&) {});
  return state_->relay.report().json();
}

void Pipeline::stop() noexcept { state_->stop = true; }

}  // namespace headrace
