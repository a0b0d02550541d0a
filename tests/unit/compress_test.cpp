#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <random>
#include <vector>

#include "builder_rig.hpp"
#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "source/decompressing_source.hpp"
#include "stages/compress/block_encoder.hpp"

namespace headrace {
namespace {

using ByteList = std::vector<std::byte>;

/// Poisson counts, of which a share are invalid and so have every bit set. A negative mean gives
/// noise in every bit.
ByteList counts_of(std::size_t elements, std::size_t width, double mean, double invalid,
                   test::Random& random) {
  ByteList bytes(elements * width);
  if (mean < 0) random.fill(bytes);
  std::poisson_distribution<int> photons(std::abs(mean));
  for (std::size_t at = 0; mean > 0 && at < bytes.size(); at += width) {
    bytes[at] = static_cast<std::byte>(photons(random.engine()));
    if (random.chance(invalid)) std::fill_n(&bytes[at], width, std::byte{255});
  }
  return bytes;
}

ByteList library_chunk(Bytes plain, std::size_t width) {
  ByteList chunk(bslz4::most_bytes(plain.size()));
  chunk.resize(bslz4::compress(plain, width, chunk));
  return chunk;
}

ByteList plain_of(Bytes chunk, std::size_t width, std::size_t bytes) {
  ByteList plain(bytes);
  bslz4::decompress(chunk, width, plain);
  return plain;
}

struct LoopWarp {
  static void each(auto function) {
    for (std::uint32_t lane = 0; lane < bslz4::kLanes; ++lane) function(lane);
  }
  static std::uint32_t first(auto function) {
    std::uint32_t result = 0;
    // Every lane runs, as on a GPU, so that the sanitizers see what each of them reads.
    for (std::uint32_t lane = bslz4::kLanes; lane-- > 0;) {
      if (const std::uint32_t own = function(lane)) result = own;
    }
    return result;
  }
};

/// The chunk that the GPU's encoder makes of whole rows of elements.
template <std::uint32_t Width>
ByteList emulated_chunk(Bytes plain) {
  ByteList chunk(bslz4::kHeaderBytes);
  bslz4::write_header(plain.size(), chunk.data());
  const auto memory = std::make_unique<bslz4::EncoderMemory>();
  for (std::size_t at = 0; at < plain.size(); at += bslz4::kBlockBytes) {
    const auto bytes = static_cast<std::uint32_t>(std::min(plain.size() - at, bslz4::kBlockBytes));
    ByteList slot(bslz4::most_encoded(bytes));
    const std::uint32_t size =
        bslz4::BlockEncoder<LoopWarp>(*memory, bytes, reinterpret_cast<std::uint8_t*>(slot.data()))
            .encode<Width>(&plain[at]);
    EXPECT_LE(size, slot.size());
    chunk.resize(chunk.size() + sizeof size);
    store_big(&chunk[chunk.size() - sizeof size], size);
    chunk.insert(chunk.end(), slot.begin(), slot.begin() + size);
  }
  return chunk;
}

template <std::uint32_t Width>
void expect_any_block_to_come_back(test::Random& random) {
  for (std::size_t round = 0; round < 120; ++round) {
    const std::size_t rows = round < 40 ? round + 1 : random.between(1, 1500 / Width);
    const double mean = std::array{-1.0, 1e-6, 0.02, 2.0}.at(random.between(0, 3));
    const ByteList data = counts_of(8 * rows + 1, Width, mean, round % 2 == 0 ? 0 : 0.01, random);
    const Bytes plain = Bytes(data).subspan(std::size_t{Width} * random.between(0, 1),
                                            std::size_t{8} * rows * Width);
    ASSERT_TRUE(
        std::ranges::equal(plain_of(emulated_chunk<Width>(plain), Width, plain.size()), plain))
        << Width << " x " << 8 * rows;
  }
}

TEST(BlockEncoder, AnyBlockComesBack) {
  test::Random random(1);
  expect_any_block_to_come_back<1>(random);
  expect_any_block_to_come_back<2>(random);
  expect_any_block_to_come_back<4>(random);
  expect_any_block_to_come_back<8>(random);
  expect_any_block_to_come_back<16>(random);
}

template <std::uint32_t Width>
void expect_the_size_of_the_library(test::Random& random) {
  for (const double mean : {-1.0, 1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0}) {
    for (const double invalid : {0.0, 1e-3}) {
      const ByteList plain =
          counts_of(8 * bslz4::kBlockBytes / Width, Width, mean, invalid, random);
      EXPECT_LE(100 * emulated_chunk<Width>(plain).size(), 105 * library_chunk(plain, Width).size())
          << Width << " bytes, mean " << mean << ", invalid " << invalid;
    }
  }
}

TEST(BlockEncoder, IsWithinFivePerCentOfTheLibrarysSize) {
  test::Random random(2);
  expect_the_size_of_the_library<1>(random);
  expect_the_size_of_the_library<2>(random);
  expect_the_size_of_the_library<4>(random);
}

ClosedFrames numbered(std::size_t count) {
  ClosedFrames closed{{}, std::vector<std::uint64_t>(count)};
  for (std::size_t id = 0; id < count; ++id) closed.frames.push_back({.id = id, .fields = {0}});
  return closed;
}

Bytes chunk_of(const test::BuilderRig::Published& frame) {
  return Bytes(frame.bytes).first(chunk_bytes_of(frame.info));
}

using CompressStage = test::OnEachDevice;

TEST_P(CompressStage, FramesOfAnyTypeAndSizeComeBack) {
  using enum DType;
  test::Random random(3);
  for (const DType dtype : {uint8, int16, uint32, float64, complex128}) {
    const std::size_t width = size_of(dtype);
    for (const std::size_t elements : {1UL, 7UL, 8UL, 9UL, 1001UL, 8192UL, 150007 / width}) {
      test::BuilderRig rig({.device = GetParam(),
                            .stages = "[{type: compress}]",
                            .input = {dtype, {elements}},
                            .pool_batches = 4});
      ByteList sent;
      for (const double mean : {0.01, -1.0, 1e-9, 3.0, -1.0})
        std::ranges::copy(counts_of(elements, width, mean, 1e-3, random), std::back_inserter(sent));
      rig.send(numbered(5), sent.data());
      rig.drain();
      ByteList got;
      for (const auto& frame : rig.published) {
        std::ranges::copy(plain_of(chunk_of(frame), width, elements * width),
                          std::back_inserter(got));
        const Bytes padding = Bytes(frame.bytes).subspan(chunk_of(frame).size());
        EXPECT_EQ(std::ranges::count(padding, std::byte{}), std::ssize(padding));
      }
      ASSERT_TRUE(got == sent) << name_of(dtype) << " x " << elements;
    }
  }
}

TEST_P(CompressStage, TakesVetoedAndIncompleteFrames) {
  test::BuilderRig rig({.device = GetParam(),
                        .stages = "[{type: veto, threshold: 5}, {type: compress}]",
                        .input = {DType::uint8, {4}, true}});
  ClosedFrames closed = numbered(3);
  closed.frames[2].missing = {{1, 2}};
  rig.send(std::move(closed), "\7\1\1\1\1\1\1\1\10\1\1\2");
  rig.drain();
  ASSERT_EQ(rig.published.size(), 2);
  EXPECT_EQ(rig.published[1].info.id, 2);
  EXPECT_FALSE(rig.published[1].info.complete());
  EXPECT_EQ(plain_of(chunk_of(rig.published[1]), 1, 4),
            (ByteList{std::byte{8}, std::byte{255}, std::byte{255}, std::byte{2}}));
}

INSTANTIATE_TEST_SUITE_P(On, CompressStage,
                         testing::Values(test::Device::cpu, test::Device::cpu_threads,
                                         test::Device::gpu),
                         test::name_of_device);

class ListedBursts final : public FrameSource {
 public:
  static constexpr std::size_t kFrameBytes = 3 * kMiB;

  ListedBursts() { describe_as_compressed(stream_); }

  /// Adds a burst with a frame for each id, all of whose bytes are that id. An id of 0 stands for a
  /// frame whose first block is not valid.
  void add(const std::vector<std::uint8_t>& ids, std::vector<StreamEvent> events) {
    const auto data = std::make_shared<ByteList>();
    FrameBurst& burst = bursts_.emplace_back();
    for (const std::uint8_t id : ids) {
      ByteList chunk = library_chunk(ByteList(kFrameBytes, std::byte{id}), 1);
      if (id == 0) chunk[bslz4::kHeaderBytes + 4] = std::byte{255};
      lay_out_compressed(burst.frames.emplace_back(FrameInfo{.id = id}), chunk.size());
      chunk.resize(burst.frames.back().size);
      std::ranges::copy(chunk, std::back_inserter(*data));
      burst.lost_before.push_back(0);
    }
    burst.data = {data, data->data()};
    burst.events = std::move(events);
  }

  [[nodiscard]] const StreamInfo& stream() const override { return stream_; }
  [[nodiscard]] StreamOrigin origin() const override { return {}; }
  [[nodiscard]] std::string describe() const override { return "list"; }
  [[nodiscard]] std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& /*context*/) const override {
    auto feed = std::make_unique<Listed>();
    feed->bursts = bursts_;
    return feed;
  }

 private:
  struct Listed final : FrameFeed {
    std::optional<FrameBurst> read(Duration /*timeout*/) override {
      FrameBurst burst = std::move(bursts.front());
      bursts.pop_front();
      return burst;
    }
    [[nodiscard]] bool ended() const override { return bursts.empty(); }
    [[nodiscard]] std::uint64_t lost() const override { return 0; }

    std::deque<FrameBurst> bursts;
  };

  StreamInfo stream_{.dtype = DType::uint8, .shape = {kFrameBytes}};
  std::deque<FrameBurst> bursts_;
};

TEST(DecompressingSource, CountsADamagedFrameAsLostAndPassesEventsOn) {
  using enum StreamEvent::Kind;
  const auto listed = std::make_shared<ListedBursts>();
  listed->add({1, 2, 0, 4, 5}, {{.kind = change, .stages = {{"bin", "{}"}, {"compress", "{}"}}}});
  listed->add({}, {{.kind = end, .frames = {.complete = 5}}});
  const auto source = make_decompressing_source(listed);
  EXPECT_FALSE(source->stream().varies);
  const auto feed = source->make_feed({.memory = MemoryKind::host, .batch = 1});
  std::vector<std::pair<std::uint64_t, std::uint64_t>> ids_and_losses;
  std::vector<StreamEvent> events;
  while (!feed->ended()) {
    const FrameBurst burst = test::present(feed->read(1s));
    std::ranges::copy(burst.events, std::back_inserter(events));
    for (std::size_t i = 0; i < burst.frames.size(); ++i) {
      const Bytes bytes(burst.data.get() + i * ListedBursts::kFrameBytes, burst.frames[i].size);
      EXPECT_EQ(std::ranges::count(bytes, static_cast<std::byte>(burst.frames[i].id)),
                ListedBursts::kFrameBytes);
      ids_and_losses.emplace_back(burst.frames[i].id, burst.lost_before[i]);
    }
  }
  EXPECT_EQ(ids_and_losses, (decltype(ids_and_losses){{1, 0}, {2, 0}, {4, 1}, {5, 1}}));
  EXPECT_EQ(feed->lost(), 1);
  ASSERT_EQ(events.size(), 2);
  EXPECT_EQ(events[0].stages.size(), 1);
  EXPECT_EQ(events[1].frames.complete, 4);
  EXPECT_EQ(events[1].frames.missing, 1);
  EXPECT_EQ(events[1].lost_before, 1);
}

}  // namespace
}  // namespace headrace
