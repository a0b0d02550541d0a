// Drives a batch builder as the engine does, without packets, on each kind of device.
#pragma once

#include <thread>

#include "core/units.hpp"
#include "engine/batch_builder.hpp"
#include "support.hpp"

namespace headrace::test {

enum class Device : std::uint8_t { cpu, cpu_threads, gpu };

inline std::string name_of_device(const testing::TestParamInfo<Device>& info) {
  return std::array{"Cpu", "CpuThreads", "Gpu"}.at(static_cast<std::size_t>(info.param));
}

class OnEachDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (GetParam() != Device::gpu) return;
    if (const std::string why = why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
  }
};

inline void copy_bytes(bool on_gpu, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  if (on_gpu)
    return gpu::copy(static_cast<std::byte*>(to), static_cast<const std::byte*>(from), bytes);
  std::memcpy(to, from, bytes);
}

struct BuilderRig {
  struct Options {
    Device device = Device::cpu;
    std::string stages;
    std::map<std::string, headrace_stage> own;
    FrameType input{DType::uint16, {8}};
    std::uint32_t batch = 4;
    /// The size of the pool, in batches of the largest output.
    std::size_t pool_batches = 64;
    bool flags_high_gain = false;
  };
  struct Published {
    FrameInfo info;
    std::uint64_t lost_before;
    std::string meta;
    std::vector<std::byte> bytes;
    const std::byte* address;
  };

  explicit BuilderRig(const Options& options)
      : gpu_index(options.device == Device::gpu ? std::optional(0) : std::nullopt),
        chain(Chain::read(Setting::parse(options.stages, "the test"), options.input,
                          {.fields = {"pulse"},
                           .own_stages = options.own,
                           .flags_high_gain = options.flags_high_gain,
                           .gpu = [this] { return gpu_index; }})),
        processor(gpu_index ? make_cuda_processor(gpu::make_stream())
                            : make_cpu_processor({options.device == Device::cpu ? 0U : 2U})),
        pool(Buffer(processor->memory(),
                    options.pool_batches * options.batch * chain.output_bytes())),
        builder(make_batch_builder({chain, true, options.batch, gpu_index, pool,
                                    [this](const SharedBatch& batch) { record(batch); }},
                                   *processor)) {}

  /// Sends the frames in as few batches as fit. Their bytes lie back to back at `data`.
  void send(ClosedFrames closed, const void* data) {
    const std::size_t bytes = chain.input.bytes();
    const std::size_t total = closed.frames.size();
    for (std::size_t first = 0, count = 0; first < total; first += count) {
      std::span<std::byte> room;
      wait_until([&] { return !(room = builder->begin({})).empty(); });
      count = std::min(total - first, room.size() / bytes);
      copy_bytes(gpu_index.has_value(), room.data(),
                 static_cast<const std::byte*>(data) + first * bytes, count * bytes);
      builder->seal(closed.extract(first, count), 0);
    }
  }
  /// Sends complete frames of zeros.
  void send(std::uint64_t first_id, std::size_t count) {
    ClosedFrames closed{{}, std::vector<std::uint64_t>(count)};
    for (std::size_t i = 0; i < count; ++i)
      closed.frames.push_back({.id = first_id + i, .size = chain.input.bytes(), .fields = {0}});
    send(std::move(closed), std::vector<std::byte>(count * chain.input.bytes()).data());
  }

  void drain() {
    builder->finish();
    wait_until([&] { return !builder->computing() && !builder->starved(); });
  }

  /// Collects until the condition holds. Batches that are held go back only when they must.
  void wait_until(const std::function<bool()>& condition) {
    for (const Time deadline = now() + 60s; !condition();) {
      if (now() > deadline) throw std::runtime_error("the builder is stuck");
      if (builder->starved() && !held.empty()) held.erase(held.begin() + std::ssize(held) / 2);
      if (!builder->collect(0)) std::this_thread::sleep_for(20us);
    }
  }

  void record(const SharedBatch& batch) {
    sizes.push_back(batch->frames.size());
    const std::byte* at = batch->memory.data();
    for (std::size_t i = 0; i < batch->frames.size(); at += batch->frames[i++].size) {
      published.push_back({batch->frames[i], batch->lost_before.at(i),
                           batch->meta.empty() ? "" : batch->meta.at(i),
                           std::vector<std::byte>(batch->frames[i].size), at});
      copy_bytes(gpu_index.has_value(), published.back().bytes.data(), at, batch->frames[i].size);
    }
    if (holds) held.push_back(batch);
  }

  std::optional<int> gpu_index;
  const Chain chain;
  std::unique_ptr<Processor> processor;
  FramePool pool;
  /// Whether it keeps the batches, as a slow consumer does.
  bool holds = false;
  std::vector<SharedBatch> held;
  std::vector<Published> published;
  std::vector<std::size_t> sizes;
  std::unique_ptr<BatchBuilder> builder;
};

}  // namespace headrace::test
