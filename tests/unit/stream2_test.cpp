#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>
#include <utility>
#include <vector>

#include "codec/bslz4.hpp"
#include "codec/lz4_chunk.hpp"
#include "core/datetime.hpp"
#include "headrace/error.hpp"
#include "stream2/format.hpp"
#include "stream2/series_tracker.hpp"

namespace headrace::stream2 {
namespace {

ArrayType image_type() { return {DType::uint16, {2, 2}}; }

Start start_of(std::uint64_t series, std::uint64_t images) {
  return {.series = {series, "x"}, .images = images, .shape = image_type().shape};
}

Image image_of(std::uint64_t series, std::uint64_t id, Time time = {}) {
  return {
      .series = {series, "x"}, .id = id, .channels = {{.type = image_type()}}, .received = time};
}

SeriesTracker quiet_tracker(std::optional<Duration> timeout = {}) {
  return {{image_type()}, timeout, log::Logger([](std::string_view) {})};
}

/// Writes the results as in "[ 0 2 ]1", where the number after an end is that of its missing
/// images.
std::string taken(SeriesTracker& tracker) {
  std::string text;
  for (const auto& result : std::exchange(tracker.results(), {})) {
    if (const auto* frame = std::get_if<SeriesTracker::Frame>(&result)) {
      text += std::to_string(frame->image.id) + " ";
    } else if (const auto& event = std::get<StreamEvent>(result);
               event.kind == StreamEvent::Kind::start) {
      text += "[ ";
    } else {
      text += "]" + std::to_string(event.frames.missing) + (event.error.empty() ? " " : "! ");
    }
  }
  return text;
}

TEST(Stream2Series, AnImageAfterAGapWaitsBrieflyForTheOneBeforeIt) {
  SeriesTracker tracker = quiet_tracker();
  tracker.take(start_of(1, 4), {});
  tracker.take(image_of(1, 1), {});
  tracker.idle(Time(199ms));
  EXPECT_EQ(taken(tracker), "[ ");
  tracker.idle(Time(200ms));
  tracker.take(image_of(1, 0), Time(201ms));
  tracker.idle(Time(1h));
  EXPECT_EQ(taken(tracker), "1 ");
  EXPECT_EQ(tracker.counts().late, 1);
  tracker.finish();
  EXPECT_EQ(taken(tracker), "]1! ");
}

TEST(Stream2Series, ATimeoutCountsFromTheFirstImage) {
  SeriesTracker tracker = quiet_tracker(2s);
  tracker.take(start_of(1, 4), {});
  tracker.idle(Time(1h));
  tracker.take(image_of(1, 0, Time(1h)), Time(1h));
  tracker.idle(Time(1h + 1s));
  EXPECT_EQ(taken(tracker), "[ 0 ");
  tracker.idle(Time(1h + 2s));
  EXPECT_EQ(taken(tracker), "]3 ");
}

TEST(Stream2Series, OneStrayImageDoesNotEndASeries) {
  SeriesTracker tracker = quiet_tracker();
  tracker.take(start_of(1, 3), {});
  for (const Image& image :
       {image_of(1, 0), image_of(9, 0), image_of(1, 1), image_of(1, 5000), image_of(1, 2)}) {
    tracker.take(image, {});
  }
  tracker.take(End{{1, "x"}}, {});
  EXPECT_EQ(taken(tracker), "[ 0 1 2 ]0 ");
  EXPECT_EQ(tracker.counts().stray, 2);
}

TEST(Stream2Series, ImagesBeyondTheCountAreKept) {
  SeriesTracker tracker = quiet_tracker();
  tracker.take(start_of(1, 1), {});
  tracker.take(image_of(1, 0), {});
  tracker.take(image_of(1, 1), {});
  tracker.idle(Time(1s));
  tracker.take(image_of(1, 2, Time(2s)), Time(2s));
  tracker.take(End{{1, "x"}}, Time(2s));
  EXPECT_EQ(taken(tracker), "[ 0 1 ]0 [ 2 ]0 ");
}

TEST(Stream2Series, JoiningInTheMiddleIsNoLoss) {
  SeriesTracker tracker = quiet_tracker();
  tracker.take(image_of(1, 500), {});
  tracker.finish();
  EXPECT_EQ(taken(tracker), "[ 500 ]0 ");
}

TEST(Stream2Series, EveryImageLandsInItsOwnSeriesWhateverIsLostRepeatedOrSwapped) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  const auto sometimes = [&] { return random() % 5 == 0; };
  SeriesTracker tracker = quiet_tracker();
  std::vector<std::pair<std::uint64_t, std::uint64_t>> expected;
  std::uint64_t messages = 0;
  const auto send = [&](Message message) {
    tracker.take(std::move(message), {});
    ++messages;
  };
  for (std::uint64_t series = 1; series <= 1000; ++series) {
    std::vector<std::uint64_t> ids(1 + random() % 6);
    std::iota(ids.begin(), ids.end(), 0);
    // A lone image between two other series could only be a stray.
    const bool announced = series == 1 || !sometimes();
    if (announced) send(start_of(series, ids.size()));
    std::erase_if(ids, [&](std::uint64_t) { return sometimes(); });
    for (const std::uint64_t id : ids) expected.emplace_back(series, id);
    if (sometimes()) std::ranges::shuffle(ids, random);
    for (const std::uint64_t id : ids) {
      send(image_of(series, id));
      if (sometimes()) send(image_of(series, id));
    }
    if (!announced || !sometimes()) send(End{{series, "x"}});
  }
  tracker.finish();

  std::vector<std::pair<std::uint64_t, std::uint64_t>> found;
  std::uint64_t frames = 0;
  std::uint64_t missing = 0;
  std::uint64_t acquisition = 0;
  for (const auto& result : tracker.results()) {
    if (const auto* frame = std::get_if<SeriesTracker::Frame>(&result)) {
      ASSERT_EQ(frame->restarts + 1, acquisition);
      ASSERT_EQ(frame->lost_before, missing + frame->image.id - frames);
      ASSERT_TRUE(frames++ == 0 || found.back().first == frame->image.series.id);
      found.emplace_back(frame->image.series.id, frame->image.id);
      continue;
    }
    const auto& event = std::get<StreamEvent>(result);
    const bool starts = event.kind == StreamEvent::Kind::start;
    ASSERT_EQ(acquisition, starts ? 0 : event.acquisition.id);
    acquisition = starts ? event.acquisition.id : 0;
    ASSERT_EQ(event.frames.complete, std::exchange(frames, 0));
    ASSERT_EQ(event.lost_before, missing += event.frames.missing);
    if (!starts && event.acquisition.frames > 0 && event.error.empty()) {
      ASSERT_EQ(event.frames.complete + event.frames.missing, event.acquisition.frames);
    }
  }
  EXPECT_EQ(found, expected);
  EXPECT_EQ(tracker.counts().received, messages);
}

TEST(Stream2Format, ReadsAndWritesDates) {
  const Time time(1696348069s + 434ms);
  EXPECT_EQ(parse_date("2023-10-03T17:47:49.434+02:00"), time);
  EXPECT_EQ(parse_date("2023-10-03T10:17:49.434000000099-05:30"), time);
  EXPECT_EQ(datetime_text(time), "2023-10-03T15:47:49.434000Z");
  EXPECT_EQ(parse_date(datetime_text(time + 1ns)), time + 1ns);
  for (const char* text :
       {"", "2023-10-03T17:47:49", "2023-02-30T00:00:00Z", "9999-01-01T00:00:00Z"}) {
    EXPECT_FALSE(parse_date(text)) << text;
  }
}

TEST(Stream2Format, ADamagedChunkThatPassesTheCheckDecompresses) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  int refused = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::byte> plain(2 * (1 + random() % 5000));
    for (auto spots = random() % 200; spots > 0; --spots)
      plain[random() % plain.size()] = static_cast<std::byte>(random());
    std::vector<std::byte> chunk(bslz4::most_bytes(plain.size()));
    chunk.resize(bslz4::compress(plain, 2, chunk));
    ASSERT_NO_THROW(lz4::check_bslz4_chunk(chunk, 2, plain.size()));
    chunk[random() % chunk.size()] = static_cast<std::byte>(random());
    try {
      lz4::check_bslz4_chunk(chunk, 2, plain.size());
    } catch (const Error&) {
      ++refused;
      continue;
    }
    ASSERT_NO_THROW(bslz4::decompress(chunk, 2, plain));
  }
  EXPECT_GT(refused, 500);
}

}  // namespace
}  // namespace headrace::stream2
