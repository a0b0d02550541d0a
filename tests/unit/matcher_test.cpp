// Tests the matching of parts against a model that knows which exposure each part is of.
#include "transport/join/matcher.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <random>
#include <set>

#include "core/clock.hpp"

namespace headrace::test {
namespace {

using Presence = Matcher::Presence;

struct Exposure {
  std::uint32_t run;
  std::uint64_t count;  // The sender's counter, before it wraps.
  Seconds time;
};

/// What befalls one relay. The times count from the first exposure.
struct RelayStory {
  Seconds skew = 0;
  Seconds starts = -1;
  Seconds ends = kNever;
  Seconds deaf_from = kNever;
  Seconds deaf_until = kNever;
  bool replaced = false;  // It is killed for that time, instead of missing packets.
  double loses = 0;
  double vetoes = 0;
  std::size_t wild_at = SIZE_MAX;
  Seconds delay = 0;  // From an exposure to its part's arrival, if the stream waits.
  double slowness = 1;
  std::set<std::size_t> misses;  // The exposures of which it gets no packet.
  std::size_t trails = 0;        // Each part comes at the time of the exposure so much later.
  std::uint64_t counts_from = 0;
  bool inherits = false;  // Its replacement takes over the sender's restart count.
};

struct JoinScene {
  StreamOrigin origin{.timed = true};
  Seconds timeout = 0.3;
  std::size_t capacity = 100000;
  std::vector<Exposure> exposures;
  std::vector<RelayStory> relays;

  void add_run(std::uint64_t first, std::size_t frames, Seconds interval, Seconds pause) {
    const std::uint32_t run = exposures.empty() ? 0 : exposures.back().run + 1;
    const Seconds start = exposures.empty() ? 0 : exposures.back().time + pause;
    for (std::size_t i = 0; i < frames; ++i)
      exposures.push_back({run, first + i, start + static_cast<double>(i) * interval});
  }
};

struct ModelPart {
  std::size_t exposure;  // SIZE_MAX for a wild one.
  std::uint64_t relay_id;
  FrameInfo frame;
  std::uint64_t gaps;
  Seconds arrives;
};

constexpr Seconds kFirstExposure = 1.8e9;

/// Numbers frames as a relay does, which sees nothing but the counter.
class ModelRelay {
 public:
  ModelRelay(const JoinScene& scene, const RelayStory& story, std::mt19937_64& random)
      : scene_(scene), story_(story), random_(random), relay_id_(random()) {
    for (std::size_t index = 0; index + story.trails < scene.exposures.size(); ++index) see(index);
  }

  std::deque<ModelPart> parts;

 private:
  double uniform() { return std::uniform_real_distribution<>()(random_); }

  void see(std::size_t index) {
    const Exposure& exposure = scene_.exposures[index];
    if (exposure.time < story_.starts || exposure.time > story_.ends) return;
    const bool deaf = exposure.time >= story_.deaf_from && exposure.time < story_.deaf_until;
    if (deaf && story_.replaced) {
      relay_id_ = random_();
      id_.reset();
      restarts_ = 0;
    }
    if (deaf || story_.misses.contains(index) || (id_ && uniform() < story_.loses)) return;
    number(exposure);
    if (story_.inherits) restarts_ = exposure.run;
    if (uniform() >= story_.vetoes)
      give(index, id_.value_or(0), scene_.exposures[index + story_.trails].time);
    if (index != story_.wild_at) return;
    give(SIZE_MAX, id_.value_or(0) + 1000000, exposure.time + 1e-5);
    ++restarts_;
  }

  void number(const Exposure& exposure) {
    const std::uint64_t period = scene_.origin.id_period;
    const std::uint64_t count = story_.counts_from + exposure.count;
    const std::uint64_t counter = period == 0 ? count : count % period;
    const std::uint64_t ahead = period == 0
                                    ? counter - id_.value_or(0)
                                    : (counter + period - id_.value_or(0) % period) % period;
    const bool rises = ahead > 0 && ahead < (period == 0 ? UINT64_MAX / 2 : period / 2);
    // A sender's restart shows by the pause, unless the relay has missed that.
    const bool shows = exposure.run != run_ && exposure.count == 0;
    run_ = exposure.run;
    if (id_ && rises && !shows) {
      gaps_ += ahead - 1;
      *id_ += ahead;
      return;
    }
    restarts_ += id_ ? 1 : 0;
    id_ = counter;
  }

  void give(std::size_t exposure, std::uint64_t id, Seconds time) {
    const Seconds stamp = kFirstExposure + time + story_.skew + 2e-5 * uniform();
    const Time received(std::chrono::duration_cast<Duration>(std::chrono::duration<double>(stamp)));
    // A relay holds its first frames back, and now and then any other.
    const Seconds held = parts.empty() || uniform() < 0.002 ? 0.03 * uniform() : 0;
    const Seconds arrives = story_.delay + time * story_.slowness + held + 2e-4 * (1 + uniform());
    parts.push_back({exposure,
                     relay_id_,
                     {id, restarts_, received},
                     gaps_,
                     std::max(arrives, parts.empty() ? 0 : parts.back().arrives)});
  }

  const JoinScene& scene_;
  const RelayStory& story_;
  std::mt19937_64& random_;
  std::uint64_t relay_id_;
  std::optional<std::uint64_t> id_;
  std::uint32_t restarts_ = 0;
  std::uint32_t run_ = 0;
  std::uint64_t gaps_ = 0;
};

/// Plays a scene to a Matcher, and checks what must always hold.
class JoinModel {
 public:
  JoinModel(const JoinScene& scene, std::uint64_t seed)
      : scene_(scene),
        matcher_(scene.relays.size(), scene.timeout,
                 [this](std::size_t relay, Matcher::Cause cause) {
                   EXPECT_TRUE(causes.emplace(relay, cause).second);
                 }),
        waiting_(scene.relays.size()),
        givers_(scene.exposures.size()) {
    std::mt19937_64 random(seed);
    matcher_.describe(scene.origin);
    for (const RelayStory& story : scene.relays) {
      coming_.push_back(ModelRelay(scene, story, random).parts);
      for (const ModelPart& part : coming_.back()) {
        if (part.exposure != SIZE_MAX) ++givers_[part.exposure];
      }
    }
    for (Seconds time = 0; time < kNever;) time = turn(time);
    EXPECT_TRUE(matcher_.empty());
  }

  [[nodiscard]] std::size_t given_by(std::size_t relays) const {
    return static_cast<std::size_t>(std::ranges::count(givers_, relays));
  }

  std::size_t frames = 0;
  std::size_t complete = 0;
  std::size_t mixed = 0;
  std::size_t dropped = 0;
  std::size_t split = 0;        // Frames of an exposure that an earlier frame was of too.
  std::set<std::size_t> given;  // The exposures that the frames were of.
  Seconds longest_stall = 0;    // For how long a part has waited for credit.
  Matcher::Step last;
  std::set<std::pair<std::size_t, Matcher::Cause>> causes;

 private:
  /// Returns when something happens next.
  Seconds turn(Seconds time) {
    for (std::size_t relay = 0; relay < coming_.size(); ++relay) deliver(relay, time);
    while (const auto step = matcher_.next(kFirstExposure + time)) take(*step);
    Seconds next = matcher_.deadline() - kFirstExposure + 1e-6;
    for (std::size_t relay = 0; relay < coming_.size(); ++relay) {
      if (!coming_[relay].empty() && waiting_[relay].size() < scene_.capacity)
        next = std::min(next, std::max(coming_[relay].front().arrives, time + 1e-6));
    }
    EXPECT_GT(next, time);
    return next > time ? next : kNever;
  }

  void deliver(std::size_t relay, Seconds time) {
    std::deque<ModelPart>& coming = coming_[relay];
    for (; !coming.empty() && coming.front().arrives <= time &&
           waiting_[relay].size() < scene_.capacity;
         coming.pop_front()) {
      const ModelPart& part = coming.front();
      longest_stall = std::max(longest_stall, time - part.arrives);
      matcher_.add(relay, part.relay_id, {&part.frame, 1}, {&part.gaps, 1}, kFirstExposure + time);
      waiting_[relay].push_back(part.exposure);
    }
    const RelayStory& story = scene_.relays[relay];
    const bool down = time < story.starts + story.delay ||
                      (story.replaced && time > story.deaf_from + 0.04 && time < story.deaf_until);
    const Presence presence = down ? Presence::down : Presence::connected;
    matcher_.set_presence(relay, coming.empty() && !down ? Presence::over : presence,
                          kFirstExposure + time);
    note_credit(relay);
  }

  void note_credit(std::size_t relay) {
    const std::size_t held = waiting_[relay].size();
    matcher_.set_full(relay,
                      scene_.origin.waits ? held == scene_.capacity : 2 * held > scene_.capacity);
  }

  void take(const Matcher::Step& step) {
    std::set<std::size_t> exposures;
    for (std::size_t relay = 0; relay < waiting_.size(); ++relay) {
      if ((step.relays >> relay & 1U) == 0) continue;
      ASSERT_FALSE(waiting_[relay].empty());
      exposures.insert(waiting_[relay].front());
      waiting_[relay].pop_front();
      note_credit(relay);
    }
    if (step.fate != Matcher::Fate::joined) return static_cast<void>(++dropped);
    split += given.insert(*exposures.begin()).second ? 0 : 1;
    mixed += exposures.size() > 1 ? 1 : 0;
    complete += std::cmp_equal(std::popcount(step.relays), waiting_.size()) ? 1 : 0;
    if (frames++ > 0) {
      ASSERT_LT(std::pair(last.restarts, last.id), std::pair(step.restarts, step.id));
      ASSERT_GE(step.gaps, last.gaps);
    }
    last = step;
  }

  const JoinScene& scene_;
  Matcher matcher_;
  std::vector<std::deque<ModelPart>> coming_;
  std::vector<std::deque<std::size_t>> waiting_;
  std::vector<std::size_t> givers_;
};

class Matching : public testing::Test {
 protected:
  double between(double low, double high) {
    return std::uniform_real_distribution<>(low, high)(random);
  }
  bool one_in(std::uint64_t count) { return random() % count == 0; }

  JoinScene random_scene() {
    JoinScene scene;
    scene.origin.id_period = std::array<std::uint64_t, 3>{0, 256, 65536}[random() % 3];
    const Seconds interval = std::array{5e-5, 5e-4, 5e-3}[random() % 3];
    for (std::uint64_t runs = 1 + random() % 3; runs > 0; --runs) {
      scene.add_run(scene.exposures.empty() ? 65000 : 0, 5 + random() % 1500, interval,
                    between(0.35, 1.5));
    }
    scene.relays.resize(2 + random() % 3);
    for (RelayStory& story : scene.relays) story = random_story(scene);
    return scene;
  }

  RelayStory random_story(const JoinScene& scene) {
    const auto moment = [&] { return scene.exposures[random() % scene.exposures.size()].time; };
    RelayStory story;
    if (one_in(3)) story.skew = one_in(2) ? between(-0.5, 0.5) : between(-4000, 4000);
    if (one_in(3)) story.starts = moment();
    if (one_in(6)) story.ends = moment();
    if (one_in(2)) {
      std::tie(story.deaf_from, story.deaf_until) = std::minmax({moment(), moment()});
      story.replaced = one_in(2);
    }
    if (one_in(3)) story.loses = between(0, 0.1);
    if (one_in(5)) story.vetoes = between(0, 0.9);
    if (one_in(5)) story.wild_at = random() % scene.exposures.size();
    return story;
  }

  template <typename T>
  T one_of(std::initializer_list<T> values) {
    return values.begin()[random() % values.size()];
  }

  /// Short runs, of which modules miss any part. Their times keep to the limits of a join.
  JoinScene joinable_scene(bool recorded) {
    JoinScene scene{.origin = {.waits = recorded, .recorded = recorded, .timed = true},
                    .timeout = 1};
    scene.origin.id_period = one_of<std::uint64_t>({0, 256, 65536});
    const Seconds interval = one_of({1e-3, 0.02, 0.1});
    const Seconds pause = one_of({1.5, 3.0, 10.0});
    const bool wraps_soon = scene.origin.id_period == 256 && interval < 0.01;
    scene.relays.resize(2 + random() % 3);
    for (RelayStory& story : scene.relays) {
      story.skew = one_of({0.0, 1e-4, 0.03, 0.06, 0.2}) / (wraps_soon ? 4 : 1);
      story.delay = story.skew;
    }
    for (std::uint64_t runs = 1 + random() % 6; runs > 0; --runs) {
      const std::size_t first = scene.exposures.size();
      scene.add_run(0, one_of<std::size_t>({1, 2, 5, 40, 100}), interval, pause);
      for (RelayStory& story : scene.relays) miss_some(story, first, scene.exposures.size());
    }
    return scene;
  }

  void miss_some(RelayStory& story, std::size_t first, std::size_t end) {
    const std::size_t cut = first + random() % (end - first);
    const auto [from, to] = one_of<std::pair<std::size_t, std::size_t>>(
        {{first, end}, {first, cut}, {cut + 1, end}, {}, {}, {}, {}});
    for (std::size_t index = from; index < to; ++index) story.misses.insert(index);
  }

  /// Whether a relay's ids go straight on over a restart, or seem to after a few wild ones.
  static bool hides_a_restart(const JoinScene& scene, const RelayStory& story) {
    std::vector<Exposure> seen;
    for (std::size_t index = 0; index < scene.exposures.size(); ++index) {
      if (!story.misses.contains(index)) seen.push_back(scene.exposures[index]);
    }
    for (std::size_t i = 1; i < seen.size(); ++i) {
      if (seen[i].run == seen[i - 1].run) continue;
      if (seen[i].count == seen[i - 1].count + 1) return true;
      const bool leaps = seen[i].count > seen[i - 1].count + 8;
      if (leaps && (i + 8 >= seen.size() || seen[i + 8].run != seen[i].run)) return true;
    }
    return false;
  }

  static JoinScene pair_with(std::size_t frames, Seconds interval, std::uint64_t period = 0) {
    JoinScene scene{.origin = {.id_period = period, .timed = true}, .timeout = 1};
    scene.add_run(0, frames, interval, 0);
    scene.relays.resize(2);
    return scene;
  }

  static void expect_all_joined(const JoinModel& model, std::size_t relays = 2) {
    EXPECT_EQ(model.mixed, 0);
    EXPECT_EQ(model.complete, model.given_by(relays));
  }

  std::mt19937_64 random{1};  // NOLINT(bugprone-random-generator-seed): tests must repeat.
};

TEST_F(Matching, NeverMixesExposuresAndJoinsMost) {
  std::size_t complete = 0;
  std::size_t possible = 0;
  for (std::uint64_t seed = 0; seed < 400; ++seed) {
    random.seed(seed);
    const JoinScene scene = random_scene();
    const JoinModel model(scene, seed);
    EXPECT_EQ(model.mixed, 0) << "seed " << seed;
    complete += model.complete;
    possible += model.given_by(scene.relays.size());
  }
  EXPECT_GT(complete, possible / 100 * 90);
}

TEST_F(Matching, JoinsAllThatIsJoinable) {
  std::size_t judged = 0;
  for (std::uint64_t seed = 0; seed < 1000; ++seed) {
    random.seed(seed);
    const JoinScene scene = joinable_scene(seed % 2 == 0);
    const JoinModel model(scene, seed);
    EXPECT_EQ(model.mixed, 0) << "seed " << seed;
    const auto is_excused = [&](const RelayStory& story) { return hides_a_restart(scene, story); };
    if (std::ranges::any_of(scene.relays, is_excused)) continue;
    ++judged;
    EXPECT_EQ(model.split + model.dropped, 0) << "seed " << seed;
  }
  EXPECT_GT(judged, 750);
}

TEST_F(Matching, OneModuleMayLeadSeveralOthers) {
  for (const bool recorded : {false, true}) {
    for (const auto& lags : std::vector<std::vector<Seconds>>{
             {0, 0.06, 0.06}, {0.06, 0, 0.06}, {0, 0.2, 0.4}, {0, 0, 0.1, 0.1}}) {
      JoinScene scene = pair_with(400, 1e-3);
      scene.add_run(0, 400, 1e-3, 2);
      scene.origin.waits = scene.origin.recorded = recorded;
      scene.relays.clear();
      for (const Seconds lag : lags) scene.relays.push_back({.skew = lag, .delay = lag});
      const JoinModel model(scene, 7);
      expect_all_joined(model, lags.size());
      EXPECT_EQ(model.last.restarts, 1);
    }
  }
}

TEST_F(Matching, TheTailOfARunCostsTheNextRunNothing) {
  for (std::uint64_t seed = 0; seed < 64; ++seed) {
    const std::size_t frames = (seed & 1U) != 0 ? 53 : 200;
    JoinScene scene = pair_with(frames, 5e-3, 4096);
    scene.add_run(0, 300, 5e-3, (seed & 2U) != 0 ? 0.5 : 3);
    scene.origin.waits = scene.origin.recorded = (seed & 4U) != 0;
    scene.relays[0].ends = scene.exposures[frames + seed / 8].time;
    scene.relays[1] = {.skew = 2e-5, .trails = 3};
    const JoinModel model(scene, seed);
    EXPECT_EQ(model.mixed, 0) << "seed " << seed;
    EXPECT_EQ(model.given.size(), frames + 297) << "seed " << seed;
    EXPECT_GE(model.complete, frames - 3 + seed / 8 + 1) << "seed " << seed;
    EXPECT_EQ(std::pair(model.last.restarts, model.last.gaps), std::pair(1U, std::uint64_t{0}))
        << "seed " << seed;
  }
}

TEST_F(Matching, AnExposureWhoseOnlyPartIsDroppedIsAGap) {
  JoinScene scene = pair_with(3000, 1e-3);
  // The second module counts from elsewhere, and alone sees 100 of the exposures.
  scene.relays[0] = {.deaf_from = 0.9995, .deaf_until = 1.0995};
  scene.relays[1] = {.starts = 0.5, .counts_from = 1000000};
  const JoinModel model(scene, 8);
  EXPECT_EQ(model.given.size(), 2900);
  EXPECT_EQ(model.last.gaps, 100);
}

TEST_F(Matching, AReplacedWorkerBringsItsSendersRestartCount) {
  for (const auto& [from, until] :
       {std::pair(0.3195, 0.3205), std::pair(0.3195, 0.3505), std::pair(0.3195, 0.5995),
        std::pair(0.3195, 0.65), std::pair(0.05, 0.65)}) {
    JoinScene scene = pair_with(100, 1e-3);
    for (int run = 0; run < 2; ++run) scene.add_run(0, 100, 1e-3, 0.201);
    scene.origin.timed = false;
    scene.relays[1] = {
        .deaf_from = from, .deaf_until = until, .replaced = true, .delay = 0.4, .inherits = true};
    const JoinModel model(scene, 9);
    expect_all_joined(model);
    EXPECT_EQ(model.last.restarts, 2);
  }
}

TEST_F(Matching, MadePartsThatLieFarApartAreJoinedWithAWarning) {
  for (const Seconds later : {0.5, 3.0}) {
    JoinScene scene = pair_with(10, 1e-3);
    scene.origin = {.waits = true};
    scene.relays[1] = {.skew = later, .delay = later};
    const JoinModel model(scene, 10);
    expect_all_joined(model);
    EXPECT_EQ(model.causes.contains({1, Matcher::Cause::far_apart}), later > scene.timeout);
  }
}

TEST_F(Matching, ExposuresThatNoRelayGaveAreGapsOnce) {
  for (std::uint64_t seed = 0; seed < 20; ++seed) {
    JoinScene scene = pair_with(1000, 1e-3, seed % 2 * 256);
    for (RelayStory& story : scene.relays) story.loses = 0.3;
    const JoinModel model(scene, seed);
    expect_all_joined(model);
    EXPECT_EQ(model.dropped, 0);
    EXPECT_EQ(model.last.gaps, model.last.id + 1 - model.frames);
    EXPECT_GT(model.last.gaps, 50);
  }
}

TEST_F(Matching, VetoedExposuresAreNoGaps) {
  JoinScene scene = pair_with(1000, 1e-3);
  for (RelayStory& story : scene.relays) story.vetoes = 0.7;
  const JoinModel model(scene, 1);
  expect_all_joined(model);
  EXPECT_EQ(model.frames, 1000 - model.given_by(0));
  EXPECT_EQ(model.last.gaps, 0);
}

TEST_F(Matching, ARelayMayStartAnyNumberOfTurnsLaterOnAnyClock) {
  for (const Seconds skew : {0.0, 0.0071, -0.1, 3600.0}) {
    JoinScene scene = pair_with(20000, 1e-4, 256);
    scene.relays[0] = {.skew = skew, .starts = 0.7};
    const JoinModel model(scene, 2);
    expect_all_joined(model);
    EXPECT_EQ(std::pair(model.last.restarts, model.last.id), std::pair(0U, std::uint64_t{19999}));
  }
}

TEST_F(Matching, ARelayMayMissARestartOfShortRuns) {
  for (const bool replaced : {false, true}) {
    JoinScene scene = pair_with(10, 1e-3);
    scene.add_run(0, 10, 1e-3, 0.2);
    scene.relays[1] = {.deaf_from = 0.0045, .deaf_until = 0.2135, .replaced = replaced};
    const JoinModel model(scene, 3);
    expect_all_joined(model);
    EXPECT_EQ(model.frames, 20);
    EXPECT_EQ(model.last.restarts, 1);
  }
}

TEST_F(Matching, ADeadRelayCostsTheOthersNothing) {
  for (const bool noticed : {false, true}) {
    JoinScene scene = pair_with(5000, 1e-3);
    scene.capacity = 16;
    scene.relays[1] = {.deaf_from = 1, .deaf_until = 4, .replaced = noticed};
    const JoinModel model(scene, 4);
    EXPECT_EQ(model.frames, 5000);
    EXPECT_GT(model.complete, 1950);
    EXPECT_LT(model.longest_stall, 0.1);
    EXPECT_EQ(model.last.restarts, 0);
  }
}

TEST_F(Matching, AWildIdCostsNothing) {
  for (const bool timed : {false, true}) {
    JoinScene scene = pair_with(200, 1e-3);
    scene.origin.timed = timed;
    scene.relays[0].wild_at = 50;
    const JoinModel model(scene, 5);
    expect_all_joined(model);
    EXPECT_EQ(model.dropped, 1);
    EXPECT_EQ(model.last.restarts, 0);
  }
}

TEST_F(Matching, StreamsThatWaitJoinCompletelyAtAnySpeed) {
  for (const bool recorded : {false, true}) {
    JoinScene scene = pair_with(600, 1e-3, recorded ? 256 : 0);
    scene.add_run(0, 600, 1e-3, 0.3);
    scene.origin.waits = true;
    scene.origin.recorded = scene.origin.timed = recorded;
    scene.capacity = 8;
    scene.relays[0].slowness = 0.01;
    scene.relays[1] = {.starts = recorded ? 0.3 : -1, .delay = 7, .slowness = recorded ? 9.0 : 2.0};
    const JoinModel model(scene, 6);
    expect_all_joined(model);
    EXPECT_EQ(model.frames, 1200);
    EXPECT_EQ(model.last.restarts, 1);
  }
}

}  // namespace
}  // namespace headrace::test
