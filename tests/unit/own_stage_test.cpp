// Pipelines in this process, with stages of its own, through the public headers alone.
#include <gmock/gmock.h>

#include <fstream>
#include <future>
#include <nlohmann/json.hpp>

#include "core/clock.hpp"
#include "headrace/pipeline.hpp"
#include "headrace/subscriber.hpp"
#include "support.hpp"

namespace headrace {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

class OwnStage : public testing::Test {
 protected:
  OwnStage() {
    std::ofstream(file_) << "source: {type: generator, frames: 12}\n"
                            "frame: {shape: [256, 256], dtype: uint16}\n"
                            "layout: {preset: dqri, keep: [sequence]}\n"
                            "compute: {device: cpu, batch: 4, threads: 2}\n"
                            "stages: [{type: plugin, name: mine}]\n"
                            "output: {listen: '127.0.0.1:0', wait_for: 1, memory: host}\n"
                            "test_pattern: {signal: {type: spots, pixels: 3, height: 9}}\n";
  }
  ~OwnStage() override { std::filesystem::remove(file_); }

  [[nodiscard]] Pipeline make(const headrace_stage& stage,
                              std::vector<std::string> changes = {}) const {
    return Pipeline(file_, {std::move(changes), {{"mine", stage}}});
  }

  /// Runs it to its end, with `take` as its consumer.
  static nlohmann::json run(Pipeline& pipeline, const std::function<void(const Batch&)>& take) {
    auto consumer = std::async(std::launch::async, [&] {
      Subscriber subscriber(pipeline.address(), {.memory = MemoryKind::host});
      while (const auto batch = subscriber.next(60s)) take(*batch);
      pipeline.stop();
    });
    nlohmann::json report = nlohmann::json::parse(pipeline.run());
    consumer.get();
    return report;
  }

 private:
  std::filesystem::path file_ =
      testing::TempDir() + "headrace-own-stage-" + std::to_string(getpid()) + ".yaml";
};

/// Makes each frame [its sum, its field x the option], and vetoes odd ids.
headrace_stage summary_stage(std::vector<std::string>& calls) {
  static constexpr std::array<const char*, 3> kOptions{"unused", "factor", nullptr};
  static std::uint64_t factor = 0;
  using Calls = std::vector<std::string>;
  return {HEADRACE_STAGE_ABI,
          HEADRACE_STAGE_CPU | HEADRACE_STAGE_VETOES,
          kOptions.data(),
          [](const headrace_setup*, headrace_type* output) -> const char* {
            *output = {"uint64", 1, {2}};
            return nullptr;
          },
          [](const headrace_setup* setup, void** state) -> const char* {
            factor = setup->values[1] != nullptr ? std::stoul(setup->values[1]) : 1;
            static_cast<Calls*>(*state)->push_back(std::string("open ") + setup->fields[0]);
            return nullptr;
          },
          [](void*, const headrace_batch* batch) -> const char* {
            const auto* pixel = static_cast<const std::uint16_t*>(batch->input);
            auto* out = static_cast<std::uint64_t*>(batch->output);
            for (std::uint32_t i = 0; i < batch->count; ++i, pixel += 0x10000) {
              *out++ = std::accumulate(pixel, pixel + 0x10000, 0U);
              *out++ = batch->frames[i]->fields[0] * factor;
              batch->reject[i] = batch->frames[i]->id % 2;
            }
            return nullptr;
          },
          [](void* state) { static_cast<Calls*>(state)->emplace_back("close"); },
          &calls};
}

TEST_F(OwnStage, ChangesTheTypeReadsMetadataAndVetoes) {
  std::vector<std::string> calls;
  std::vector<std::uint64_t> seen;
  {
    Pipeline pipeline = make(summary_stage(calls), {"stages.0.options.factor=10"});
    const nlohmann::json report = run(pipeline, [&](const Batch& batch) {
      EXPECT_THAT(batch.stream().shape, ElementsAre(2));
      const auto* values = reinterpret_cast<const std::uint64_t*>(batch.data());
      seen.insert(seen.end(), values, values + 2 * batch.size());
    });
    EXPECT_EQ(report["frames"]["vetoed"], 6);
    EXPECT_THROW(pipeline.run(), Error);
  }
  EXPECT_THAT(seen, ElementsAre(27, 0, 27, 320, 27, 640, 27, 960, 27, 1280, 27, 1600));
  EXPECT_THAT(calls, ElementsAre("open sequence", "close"));
}

TEST_F(OwnStage, CannotBringBackAVetoedFrame) {
  const headrace_stage looks{
      .abi = HEADRACE_STAGE_ABI,
      .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_VETOES | HEADRACE_STAGE_READS_ONLY,
      .process = [](void*, const headrace_batch* batch) -> const char* {
        for (std::uint32_t i = 0; i < batch->count; ++i)
          batch->reject[i] = batch->frames[i]->id == 6 ? 7 : 0;
        return batch->output == nullptr ? nullptr : "it has an output";
      }};
  Pipeline pipeline = make(looks, {"test_pattern.signal.every=3",
                                   "stages=[{type: veto, threshold: 1}, {type: scale_offset, "
                                   "scale: 2}, {type: plugin, name: mine}]"});
  std::vector<std::uint64_t> ids;
  run(pipeline, [&](const Batch& batch) {
    for (const FrameInfo& frame : batch.frames()) ids.push_back(frame.id);
    const auto* pixel = reinterpret_cast<const std::uint16_t*>(batch.data());
    EXPECT_EQ(std::accumulate(pixel, pixel + batch.size_bytes() / 2, 0U), 54 * batch.size());
  });
  EXPECT_THAT(ids, ElementsAre(0, 3, 9));
}

TEST_F(OwnStage, ItsFailureEndsTheRun) {
  Pipeline pipeline = make({.abi = HEADRACE_STAGE_ABI,
                            .flags = HEADRACE_STAGE_CPU,
                            .process = [](void*, const headrace_batch*) { return "out of luck"; }},
                           {"output.wait_for=0"});
  EXPECT_THAT([&] { pipeline.run(); },
              ThrowsMessage<Error>(HasSubstr("stages.0: the stage failed: out of luck")));
}

TEST_F(OwnStage, OneThatCannotRunIsRefused) {
  std::vector<std::string> calls;
  const auto refuses = [&](auto change, const char* cause) {
    headrace_stage stage = summary_stage(calls);
    change(stage);
    EXPECT_THAT([&] { static_cast<void>(make(stage)); },
                ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  refuses([](auto& stage) { stage.flags |= 1024U; }, "does not know");
  refuses([](auto& stage) { ++stage.abi; }, "`abi` is 3");
  refuses([](auto& stage) { stage.flags = HEADRACE_STAGE_CUDA; }, "runs only on a GPU");
  refuses([](auto& stage) { stage.flags |= HEADRACE_STAGE_KEEPS_PLACES; }, "number of elements");
  refuses([](auto& stage) { stage.open = [](auto, auto) { return "no memory"; }; }, "no memory");
  EXPECT_TRUE(calls.empty());
}

TEST_F(OwnStage, SparseFramesComeManyToABatchAsRowsOfCsr) {
  Pipeline pipeline =
      make({}, {"stages=[{type: sparsify, threshold: 1}]", "compute.batch_timeout=60s"});
  std::vector<std::size_t> sizes;
  run(pipeline, [&](const Batch& batch) {
    sizes.push_back(batch.size());
    EXPECT_TRUE(batch.stream().sparse);
    EXPECT_EQ(batch.size_bytes(), batch.size() * 20);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      const std::vector<Array> row = batch.arrays(i);
      ASSERT_EQ(row.at(0).type, (ArrayType{DType::uint32, {3}}));
      ASSERT_EQ(row.at(1).type, (ArrayType{DType::uint16, {3}}));
      const auto* index = static_cast<const std::uint32_t*>(row[0].data);
      EXPECT_TRUE(index[0] < index[1] && index[1] < index[2] && index[2] < 0x10000);
      // The last is the padding.
      const auto* value = static_cast<const std::uint16_t*>(row[1].data);
      EXPECT_THAT(std::vector(value, value + 4), ElementsAre(9, 9, 9, 0));
    }
  });
  EXPECT_THAT(sizes, ElementsAre(4, 4, 4));
}

}  // namespace
}  // namespace headrace
