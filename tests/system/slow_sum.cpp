// A plugin for the tests. It sums each `frames` frames of uint8 into one of uint32, and sleeps for
// `delay` milliseconds in each call.
#include <array>
#include <chrono>
#include <cstdlib>
#include <thread>
#include <utility>
#include <vector>

#include "headrace/stage.h"

namespace {

struct Sum {
  std::uint32_t frames;
  std::chrono::milliseconds delay;
  std::vector<std::uint32_t> values;
  std::uint32_t field;
  std::uint32_t held = 0;

  /// Returns where the next result goes.
  std::uint32_t* give(const headrace_batch* batch, std::uint32_t* to) {
    headrace_result* const result = batch->add_result(batch, held);
    if (result == nullptr) return to;
    result->fields[field] = held;
    held = 0;
    for (std::uint32_t& value : values) *to++ = std::exchange(value, 0);
    return to;
  }
};

const char* plan(const headrace_setup* /*setup*/, headrace_type* output) {
  static constexpr std::array<const char*, 2> kFields{"count", nullptr};
  output->dtype = "uint32";
  output->added_fields = kFields.data();
  return nullptr;
}

const char* open_sum(const headrace_setup* setup, void** state) {
  const auto option = [&](int index) {
    const char* const text = setup->values[index];
    return static_cast<std::uint32_t>(text != nullptr ? std::strtoul(text, nullptr, 10) : 1);
  };
  std::size_t elements = 1;
  for (std::uint32_t axis = 0; axis < setup->input->axes; ++axis)
    elements *= setup->input->shape[axis];
  *state = new Sum{option(0), std::chrono::milliseconds(option(1)),
                   std::vector<std::uint32_t>(elements), setup->field_count};
  return nullptr;
}

const char* process(void* state, const headrace_batch* batch) {
  Sum& sum = *static_cast<Sum*>(state);
  std::this_thread::sleep_for(sum.delay);
  const auto* from = static_cast<const std::uint8_t*>(batch->input);
  auto* to = static_cast<std::uint32_t*>(batch->output);
  for (std::uint32_t i = 0; i < batch->count; ++i) {
    for (std::uint32_t& value : sum.values) value += *from++;
    if (++sum.held == sum.frames) to = sum.give(batch, to);
  }
  return nullptr;
}

const char* flush(void* state, const headrace_batch* batch) {
  Sum& sum = *static_cast<Sum*>(state);
  if (sum.held > 0) sum.give(batch, static_cast<std::uint32_t*>(batch->output));
  return nullptr;
}

}  // namespace

const headrace_stage* headrace_plugin() {
  static constexpr std::array<const char*, 3> kOptions{"frames", "delay", nullptr};
  static constexpr headrace_stage kStage{
      .abi = HEADRACE_STAGE_ABI,
      .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_KEEPS_PLACES | HEADRACE_STAGE_GIVES_RESULTS,
      .options = kOptions.data(),
      .plan = plan,
      .open = open_sum,
      .process = process,
      .close = [](void* state) { delete static_cast<Sum*>(state); },
      .flush = flush};
  return &kStage;
}
