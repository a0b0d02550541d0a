// The rules for a stage with HEADRACE_STAGE_GIVES_RESULTS, and the thread that runs it.
#include <gmock/gmock.h>

#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "builder_rig.hpp"
#include "core/at_exit.hpp"
#include "core/stderr_queue.hpp"
#include "stages/plugin/plugin.hpp"
#include "stages/results.hpp"
#include "stream_gate.hpp"

namespace headrace {
namespace {

using test::BuilderRig;
using test::Device;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// A stage whose functions all call `on_batch` or `on_call`.
struct ScriptedStage {
  static void give_each(const headrace_batch& batch) {
    for (std::uint32_t i = 0; i < batch.count; ++i) batch.add_result(&batch, 1);
  }

  [[nodiscard]] headrace_stage interface() {
    const auto call = [](void* context, const headrace_batch* batch) -> const char* {
      auto& self = *static_cast<ScriptedStage*>(context);
      self.on_call(batch->count > 0 ? "process" : "flush");
      self.on_batch(*batch);
      return self.error;
    };
    return {HEADRACE_STAGE_ABI,
            HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA | HEADRACE_STAGE_GIVES_RESULTS | flags,
            nullptr,
            [](const headrace_setup* setup, headrace_type* output) -> const char* {
              auto& self = *static_cast<ScriptedStage*>(setup->context);
              self.planned_gpu = setup->gpu;
              output->added_fields = self.added.data();
              return self.plan_error;
            },
            [](const headrace_setup*, void** context) -> const char* {
              static_cast<ScriptedStage*>(*context)->on_call("open");
              return nullptr;
            },
            call,
            [](void* context) { static_cast<ScriptedStage*>(context)->on_call("close"); },
            this,
            call};
  }
  [[nodiscard]] BuilderRig::Options options(Device device = Device::cpu) {
    return {device, "[{type: plugin, name: mine}]", {{"mine", interface()}}};
  }

  std::function<void(const headrace_batch&)> on_batch = give_each;
  std::function<void(const char*)> on_call = [](const char*) {};
  std::uint32_t flags = 0;
  std::vector<const char*> added{nullptr};
  const char* error = nullptr;
  const char* plan_error = nullptr;
  int planned_gpu = -2;
};

using ResultStage = test::OnEachDevice;

TEST_P(ResultStage, IsOpenedRunAndClosedOnOneThreadOfItsOwn) {
  std::vector<std::string> calls;
  std::set<std::thread::id> threads;
  ScriptedStage stage{.on_call = [&](const char* call) {
    calls.emplace_back(call);
    threads.insert(std::this_thread::get_id());
  }};
  {
    BuilderRig rig(stage.options(GetParam()));
    rig.send(0, 5);
    rig.drain();
  }
  EXPECT_THAT(calls, ElementsAre("open", "process", "process", "flush", "close"));
  EXPECT_THAT(threads, ElementsAre(testing::Ne(std::this_thread::get_id())));
  EXPECT_EQ(stage.planned_gpu, GetParam() == Device::gpu ? 0 : -1);
}

TEST_P(ResultStage, ThatIsStuckBlocksNeitherTheEngineNorTheEndForMoreThanItsCall) {
  std::promise<void> release;
  std::atomic<int> batches{0};
  std::atomic<bool> closed{false};
  ScriptedStage stage;
  stage.on_call = [&](std::string_view call) { closed = call == "close"; };
  stage.on_batch = [&, released = release.get_future().share()](const headrace_batch&) {
    ++batches;
    released.wait_for(60s);
  };
  BuilderRig rig(stage.options(GetParam()));
  std::uint64_t id = 0;
  for (; !rig.builder->begin({}).empty() && id < 1000; ++id)
    rig.builder->seal({{{.id = id, .fields = {0}}}, {0}}, 0);
  EXPECT_EQ(id, GetParam() == Device::gpu ? 64 : 4);
  rig.wait_until([&] { return rig.builder->stage_loads().at(0).busy > 20ms; });
  EXPECT_EQ(rig.builder->stage_loads().at(0).name, "stages.0 (plugin mine)");
  EXPECT_TRUE(rig.builder->computing());
  EXPECT_FALSE(rig.builder->starved());

  const std::jthread releaser([&] {
    std::this_thread::sleep_for(500ms);
    release.set_value();
  });
  rig.builder.reset();
  EXPECT_EQ(batches, 1);
  EXPECT_TRUE(closed);
}

TEST_P(ResultStage, IsNotCalledAgainOnceTheRunIsCancelled) {
  std::atomic<int> calls{0};
  BatchBuilder* builder = nullptr;
  ScriptedStage stage;
  stage.on_batch = [&](const headrace_batch& batch) {
    ScriptedStage::give_each(batch);
    ++calls;
    builder->cancel();
  };
  BuilderRig rig(stage.options(GetParam()));
  builder = rig.builder.get();
  rig.send(0, 400);
  rig.drain();
  EXPECT_EQ(calls, 1);
  EXPECT_EQ(rig.published.size(), 4);
  EXPECT_EQ(builder->counters().vetoed, 0);
}

TEST_P(ResultStage, WritesOrReadsFramesWhereTheyArePublished) {
  for (const std::uint32_t reads : {0, +HEADRACE_STAGE_READS_ONLY}) {
    std::vector<const void*> addresses;
    ScriptedStage stage{.flags = HEADRACE_STAGE_VETOES | reads};
    stage.on_batch = [&](const headrace_batch& batch) {
      ScriptedStage::give_each(batch);
      if (batch.count > 0) addresses.push_back(reads != 0 ? batch.input : batch.output);
    };
    BuilderRig rig(stage.options(GetParam()));
    rig.send(0, 8);
    rig.drain();
    ASSERT_THAT(rig.sizes, ElementsAre(4, 4));
    EXPECT_THAT(addresses, ElementsAre(rig.published[0].address, rig.published[4].address));
  }
}

TEST_P(ResultStage, ThatFailsIsStillClosedAndItsEarlierResultsArePublished) {
  const std::string traceback = "Traceback:\n" + std::string(5000, 'x') + "\nValueError";
  bool closed = false;
  ScriptedStage stage;
  stage.on_call = [&](std::string_view call) { closed = call == "close"; };
  stage.on_batch = [&](const headrace_batch& batch) {
    ScriptedStage::give_each(batch);
    if (batch.frames[0]->id == 4) stage.error = traceback.c_str();
  };
  BuilderRig rig(stage.options(GetParam()));
  const auto run = [&] {
    rig.send(0, 12);
    rig.drain();
  };
  EXPECT_THAT(run, ThrowsMessage<Error>(HasSubstr(traceback)));
  EXPECT_EQ(rig.published.size(), 4);
  rig.builder.reset();
  EXPECT_TRUE(closed);
  EXPECT_EQ(rig.pool.free_bytes(), rig.pool.buffer().size());
}

INSTANTIATE_TEST_SUITE_P(On, ResultStage,
                         testing::Values(Device::cpu, Device::cpu_threads, Device::gpu),
                         test::name_of_device);

TEST(ResultStageOnGpu, NeverWaitsForAStreamThatIsStuckAndIsTimedThere) {
  if (const std::string why = test::why_no_gpu(); !why.empty()) GTEST_SKIP() << why;
  std::optional<test::StreamGate> gate;
  std::atomic<int> batches{0};
  ScriptedStage stage{.flags = HEADRACE_STAGE_VETOES};
  stage.on_batch = [&](const headrace_batch& batch) {
    // The first batch loads the kernels, for which CUDA may wait.
    if (batches == 1) gate.emplace(std::shared_ptr<CUstream_st>(batch.stream, [](auto*) {}));
    ScriptedStage::give_each(batch);
    ++batches;
  };
  BuilderRig rig(stage.options(Device::gpu));
  const AtExit opened([&] {
    if (gate) gate->open();
  });
  rig.send(0, 4);
  rig.wait_until([&] { return rig.published.size() == 4; });
  const Duration before = rig.builder->stage_loads().at(0).busy;
  for (std::uint64_t id = 4; id < 12; ++id) {
    ASSERT_FALSE(rig.builder->begin({}).empty());
    rig.builder->seal({{{.id = id, .fields = {0}}}, {0}}, 0);
  }
  rig.wait_until(
      [&] { return batches == 9 && rig.builder->stage_loads().at(0).busy > before + 500ms; });
  EXPECT_EQ(rig.published.size(), 4);
  if (gate) gate->open();
  rig.drain();
  EXPECT_EQ(rig.published.size(), 12);
}

void expect_failure(const std::function<void(const headrace_batch&)>& on_batch, const char* cause,
                    std::uint32_t flags = 0) {
  ScriptedStage stage{.on_batch = on_batch, .flags = flags};
  BuilderRig rig(stage.options());
  const auto run = [&] {
    rig.send(10, 8);
    rig.drain();
  };
  EXPECT_THAT(run, ThrowsMessage<Error>(
                       testing::AllOf(HasSubstr("stages.0 (plugin mine)"), HasSubstr(cause))));
}

TEST(ResultRules, WhatAStageSaysIsChecked) {
  using Batch = const headrace_batch&;
  const auto marks = [](std::uint64_t offset, std::uint64_t size, int times = 1) {
    return [=](Batch batch) {
      headrace_result* const result = batch.add_result(&batch, 1);
      for (int i = 0; i < times; ++i) batch.mark_missing(result, offset, size);
    };
  };
  expect_failure(marks(15, 2), "2 bytes at offset 15");
  expect_failure(marks(8, UINT64_MAX), "its frames have 16 bytes");
  expect_failure(marks(0, 2, 20000), "may have 16384 ranges");
  expect_failure([](Batch batch) { batch.mark_missing(batch.add_result(&batch, 5), 0, 2); },
                 "asks for 5 input frames");
  expect_failure([](Batch batch) { batch.add_result(&batch, 0); }, "at least 1");
  expect_failure([](Batch batch) { batch.add_result(&batch, 2); }, "only reads",
                 HEADRACE_STAGE_READS_ONLY);
  expect_failure([](Batch batch) { batch.add_result(&batch, 4)->id = 3; }, "the id 3 after 3");
  expect_failure(
      [](Batch batch) {
        for (int i = 0; batch.count == 0 && i < 6; ++i) batch.add_result(&batch, 1);
      },
      "room for 5 results");
}

TEST(ResultRules, FramesThatAreHeldAreBounded) {
  ScriptedStage stage{.on_batch = [](const headrace_batch&) {}};
  BuilderRig::Options options = stage.options();
  options.batch = 4096;
  BuilderRig rig(options);
  const auto run = [&] {
    for (std::uint64_t id = 0; id < 2 * Results::kMaxHeldFrames; id += 4096) rig.send(id, 4096);
  };
  EXPECT_THAT(run, ThrowsMessage<Error>(HasSubstr("holds 1,048,576 frames")));
}

TEST(ResultRules, FramesThatNoResultTakesAreVetoedWithOneWarning) {
  ScriptedStage stage{.flags = HEADRACE_STAGE_READS_ONLY};
  stage.on_batch = [](const headrace_batch& batch) {
    if (batch.count > 0) batch.add_result(&batch, 1);
  };
  BuilderRig rig(stage.options());
  testing::internal::CaptureStderr();
  rig.send(0, 12);
  rig.drain();
  log::flush();
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_THAT(warnings, HasSubstr("no result took 3 input frame(s)"));
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 1);
  EXPECT_EQ(rig.builder->counters().vetoed, 9);
  ASSERT_EQ(rig.published.size(), 3);
  EXPECT_EQ(rig.published[2].info.id, 8);
}

TEST(ResultRules, ResultsThatWereHeldBackBringNoMoreMetaTogetherThanABatchMayHave) {
  ScriptedStage stage{.on_batch = [](const headrace_batch& batch) {
    for (int i = 0; batch.count == 0 && i < 20; ++i) batch.add_result(&batch, 1);
  }};
  BuilderRig::Options options = stage.options();
  options.batch = 32;
  BuilderRig rig(options);
  for (std::uint64_t id = 0; id < 20; ++id)
    rig.send({{{.id = id}}, {0}, {std::string(64 * kKiB, ' ')}}, std::array<char, 16>{}.data());
  rig.drain();
  EXPECT_THAT(rig.sizes, ElementsAre(16, 4));
}

TEST(ResultRules, APlanIsChecked) {
  const auto refuses = [](std::vector<const char*> added, const std::string& cause,
                          const char* plan_error = nullptr) {
    added.push_back(nullptr);
    ScriptedStage stage{.added = added, .plan_error = plan_error};
    EXPECT_THAT([&] { BuilderRig{stage.options()}; }, ThrowsMessage<InputError>(HasSubstr(cause)));
  };
  const std::string long_text = "Traceback:\n" + std::string(5000, 'x') + "\nValueError";
  refuses({}, long_text, long_text.c_str());
  for (const char* name : {"", "2nd", "a/b", long_text.c_str() + 20})
    refuses({name}, "a field's name has");
  refuses({"pulse"}, "already have the field 'pulse'");
  refuses({"a", "a"}, "already have the field 'a'");
  std::vector<std::string> names;
  std::vector<const char*> many;
  names.reserve(Chain::kMaxFields);
  while (names.size() < Chain::kMaxFields)
    many.push_back(names.emplace_back(fmt::format("f{}", names.size())).c_str());
  refuses(many, "may have 32 fields");
}

TEST(ResultRules, AnOwnerLivesAsLongAsItsStage) {
  ScriptedStage scripted;
  auto owner = std::make_shared<int>();
  const std::weak_ptr<int> watched = owner;
  const Setting setting = Setting::parse("{type: python, options: 3}", "the test");
  const FrameType input{DType::uint8, {4}};
  std::optional<Chain> chain =
      Chain{input,
            {plugin_stage({"python", setting, input, {}, input.dtype}, scripted.interface(),
                          std::exchange(owner, nullptr), {{"call", "sums:add"}})}};
  EXPECT_EQ(chain->name_of_stage(0), "stages.0 (python sums:add)");
  const auto processor = make_cpu_processor();
  ResultStep step = chain->stages[0].open_results({*processor, {}, 1});
  chain.reset();
  EXPECT_FALSE(watched.expired());
  step = {};
  EXPECT_TRUE(watched.expired());
}

TEST(ResultRules, FlaggedRangesReachALaterJungfrauBehindAddedFields) {
  ScriptedStage stage{.flags = HEADRACE_STAGE_READS_ONLY, .added = {"extra", nullptr}};
  const auto calibrated = [&](const std::string& before) {
    const std::string text =
        "[" + before + "{type: jungfrau, pedestal: [-8, 0, 0, -8], gain: [1, 1, 1, 4]}]";
    BuilderRig rig({.stages = text, .own = {{"mine", stage.interface()}}, .flags_high_gain = true});
    rig.send({{{.fields = {7, 4, 6}}}, {0}}, std::array<std::uint16_t, 8>{}.data());
    rig.drain();
    std::array<float, 8> values{};
    std::memcpy(values.data(), rig.published.at(0).bytes.data(), sizeof values);
    EXPECT_THAT(values, ElementsAre(8, 8, 2, 2, 2, 8, 8, 8));
    return rig.published[0].info.fields;
  };
  EXPECT_THAT(calibrated(""), ElementsAre(7));
  EXPECT_THAT(calibrated("{type: plugin, name: mine}, "), ElementsAre(7, 0));
}

TEST(Version1Stage, IsNotReadPastItsEnd) {
  headrace_stage old{.abi = 1, .flags = HEADRACE_STAGE_CPU | HEADRACE_STAGE_READS_ONLY};
  old.process = [](void*, const headrace_batch*) -> const char* { return nullptr; };
  // This stands for whatever follows the shorter structure.
  old.flush = old.process;
  BuilderRig rig({.stages = "[{type: plugin, name: old}]", .own = {{"old", old}}});
  rig.send(0, 3);
  rig.drain();
  EXPECT_EQ(rig.published.size(), 3);

  old.abi = 2;
  const BuilderRig::Options options{.stages = "[{type: plugin, name: new}]", .own = {{"new", old}}};
  EXPECT_THAT([&] { BuilderRig{options}; },
              ThrowsMessage<InputError>(HasSubstr("`flush` needs HEADRACE_STAGE_GIVES_RESULTS")));
}

TEST(CompactingBuilder, KeepsEachFramesMetaAndLosses) {
  BuilderRig rig({.stages = "[{type: veto, threshold: 1}]", .input = {DType::uint8, {1}}});
  rig.send({{{.id = 1}, {.id = 3}, {.id = 6}}, {0, 1, 3}, {"a", "b", "c"}}, "\2\0\2");
  rig.drain();
  ASSERT_EQ(rig.published.size(), 2);
  EXPECT_EQ(rig.published[0].meta, "a");
  EXPECT_EQ(rig.published[1].meta, "c");
  EXPECT_EQ(rig.published[1].lost_before, 3);
}

}  // namespace
}  // namespace headrace
