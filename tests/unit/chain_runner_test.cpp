#include "stages/chain_runner.hpp"

#include "builder_rig.hpp"

namespace headrace {
namespace {

/// Runs a stage that turns 16 bytes into 4 ones on two frames, of which the first has lost bytes.
/// Returns the output of both.
std::array<std::uint8_t, 8> shrink_after_loss(decltype(Stage::spread) spread) {
  Stage stage{.input = {DType::uint8, {16}}, .output = {DType::uint8, {4}}};
  stage.spread = std::move(spread);
  stage.open = [](const StageContext&) -> Step {
    return
        [](const Frames& frames, auto) { std::fill_n(frames.to, 4 * frames.count, std::byte{1}); };
  };
  const Chain chain{stage.input, {stage}};
  const auto processor = make_cpu_processor();
  ChainRunner runner(chain, *processor, {.max_frames = 2});
  std::array<FrameInfo, 2> frames{{{.missing = {{4, 2}}}, {}}};
  std::array<std::uint8_t, 8> output{};
  std::array<std::byte, 32> input{};
  runner.run(frames, input.data(), reinterpret_cast<std::byte*>(output.data()));
  EXPECT_FALSE(frames[0].complete());
  EXPECT_TRUE(frames[1].complete());
  return output;
}

TEST(ChainRunner, ALossSpoilsTheWholeFrameOfAStageThatResizesItWithoutASpread) {
  EXPECT_EQ(shrink_after_loss({}), (std::array<std::uint8_t, 8>{0, 0, 0, 0, 1, 1, 1, 1}));
}

TEST(ChainRunner, AWrongSpreadCannotReachTheNextFrame) {
  const auto too_far = [](const ElementRanges&) { return ElementRanges{{2, 4}, {6, 1}}; };
  EXPECT_EQ(shrink_after_loss(too_far), (std::array<std::uint8_t, 8>{1, 1, 0, 0, 1, 1, 1, 1}));
}

/// What the back end makes of a frame whose elements 3 and 4 are lost.
std::vector<std::byte> transformed(const Transform& transform, std::vector<std::byte> frame) {
  transform.visit([&]<typename T>(T element) {
    for (std::size_t i = 0; i < frame.size() / sizeof(T); ++i) {
      std::memcpy(&element, &frame[i * sizeof(T)], sizeof(T));
      element = i == 3 || i == 4 ? T{} : transform(element);
      std::memcpy(&frame[i * sizeof(T)], &element, sizeof(T));
    }
  });
  return frame;
}

using ChainOfATransform = test::OnEachDevice;

TEST_P(ChainOfATransform, GivesTheSameBitsInARunner) {
  constexpr std::array kNumbers{1.0, 0.0, -1.0, 0.5, -0.37, 3.3, 100.5, 1e9, -1e30};
  test::Random random(5);
  for (int trial = 0; trial < 200; ++trial) {
    const auto dtype = std::array{DType::uint8,   DType::int8,   DType::uint16, DType::int16,
                                  DType::uint32,  DType::int32,  DType::uint64, DType::int64,
                                  DType::float32, DType::float64}[trial % 10];
    std::string stages = "[";
    for (std::size_t steps = random.between(1, Transform::kMaxSteps); steps > 0; --steps) {
      stages += fmt::format("{{type: scale_offset, scale: {}, offset: {}}}, ",
                            kNumbers.at(random.between(0, 8)), kNumbers.at(random.between(0, 8)));
    }
    testing::internal::CaptureStderr();  // Most of these chains get a warning that they clamp.
    test::BuilderRig rig({.device = GetParam(), .stages = stages + "]", .input = {dtype, {1000}}});
    testing::internal::GetCapturedStderr();
    std::vector<std::byte> frame(rig.chain.input.bytes());
    random.fill(frame);
    rig.send({{{.missing = {{3 * size_of(dtype), 2 * size_of(dtype)}}}}, {0}}, frame.data());
    rig.drain();
    const std::optional<Transform> transform = rig.chain.as_transform(false);
    ASSERT_TRUE(transform && rig.published.at(0).bytes == transformed(*transform, frame))
        << name_of(dtype) << stages;
  }
}

INSTANTIATE_TEST_SUITE_P(On, ChainOfATransform,
                         testing::Values(test::Device::cpu, test::Device::gpu),
                         test::name_of_device);

TEST(ChainRunner, KeepsInvalidValuesThatATransformWouldScale) {
  test::BuilderRig rig(
      {.stages = "[{type: scale_offset, scale: 0.5}]", .input = {DType::uint8, {3}, true}});
  EXPECT_FALSE(rig.chain.as_transform(false));
  rig.send({{{.missing = {{2, 1}}}}, {0}}, "\x08\xff\x08");
  rig.drain();
  EXPECT_EQ(rig.published.at(0).bytes, (std::vector{std::byte{4}, std::byte{255}, std::byte{255}}));
}

}  // namespace
}  // namespace headrace
