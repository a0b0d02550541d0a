// Random chains with stages that give results, against a model that treats one frame at a time.
#include <gmock/gmock.h>

#include <bitset>
#include <deque>

#include "builder_rig.hpp"

namespace headrace {
namespace {

using Values = std::array<std::uint16_t, 8>;

struct ModelFrame {
  std::uint64_t id = 0;
  std::uint32_t restarts = 0;
  std::uint64_t lost_before = 0;
  std::string meta;
  std::vector<std::uint64_t> fields;
  Values values{};
  std::bitset<8> lost;
  bool incomplete = false;

  void blank() {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = lost[i] ? 0 : values[i];
  }
  [[nodiscard]] std::vector<ByteRange> missing() const {
    std::vector<ByteRange> ranges;
    for (std::size_t i = 0; i < values.size(); ++i) {
      if (!lost[i]) continue;
      if (i == 0 || !lost[i - 1]) ranges.push_back({2 * i, 0});
      ranges.back().size += 2;
    }
    if (ranges.empty() && incomplete) ranges.emplace_back();
    return ranges;
  }
};

struct Model {
  std::vector<ModelFrame> frames;
  std::uint64_t vetoed = 0;
  std::uint64_t merged = 0;

  void veto_if(const std::function<bool(const ModelFrame&)>& unwanted) {
    vetoed += std::erase_if(frames, unwanted);
  }
};

/// A test's stage works on the host. These move its bytes, on either device.
template <typename T>
std::vector<T> download(const headrace_batch& batch, const void* from) {
  if (batch.stream != nullptr) {
    gpu::Event queued;
    queued.record(batch.stream);
    queued.wait();
  }
  std::vector<T> items(batch.count);
  test::copy_bytes(batch.stream != nullptr, items.data(), from, items.size() * sizeof(T));
  return items;
}

template <typename T>
void upload(const headrace_batch& batch, void* to, const std::vector<T>& items) {
  test::copy_bytes(batch.stream != nullptr, to, items.data(), items.size() * sizeof(T));
}

/// A random stage, and what the model expects of it.
class RandomStage {
 public:
  virtual ~RandomStage() = default;
  virtual void apply(Model& model) const = 0;

  [[nodiscard]] headrace_stage interface() {
    const auto call = [](void* self, const headrace_batch* batch) -> const char* {
      static_cast<RandomStage*>(self)->process(*batch);
      return nullptr;
    };
    return {.abi = (flags & HEADRACE_STAGE_GIVES_RESULTS) != 0 ? 2U : 1U,
            .flags = flags | HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA,
            .plan = [](const headrace_setup* setup, headrace_type* output) -> const char* {
              output->added_fields = static_cast<RandomStage*>(setup->context)->added.data();
              return nullptr;
            },
            .process = call,
            .context = this,
            .flush = flushes ? +call : nullptr};
  }

 protected:
  virtual void process(const headrace_batch& batch) = 0;

  std::uint32_t flags = 0;
  bool flushes = false;
  std::array<const char*, 2> added{};
};

/// Sums groups of frames, some frames late. It adds their number as a field, and moves their ids.
class GroupSum final : public RandomStage {
 public:
  GroupSum(test::Random& random, std::string field)
      : field_(std::move(field)),
        size_(random.between(1, 3)),
        delay_(random.chance(0.3) ? random.between(1, 12) : 0),
        handles_loss_(random.chance(0.5)),
        keeps_places_(random.chance(0.5)),
        vetoes_(random.chance(0.5)) {
    flags = HEADRACE_STAGE_GIVES_RESULTS | (keeps_places_ ? HEADRACE_STAGE_KEEPS_PLACES : 0) |
            (vetoes_ ? HEADRACE_STAGE_VETOES : 0);
    flushes = random.chance(0.8);
    added.front() = field_.c_str();
  }

  void apply(Model& model) const override {
    const std::vector<ModelFrame> all = std::exchange(model.frames, {});
    for (auto next = all.begin(); next != all.end();) {
      const auto left = static_cast<std::size_t>(std::count_if(
          next, all.end(), [&](const auto& frame) { return frame.restarts == next->restarts; }));
      const bool given = flushes || left >= size_ + delay_;
      const std::span group(next, given ? std::min(size_, left) : left);
      if (given) model.frames.push_back(sum_of(group));
      (given ? model.merged : model.vetoed) += group.size() - (given ? 1 : 0);
      next += std::ssize(group);
    }
    model.veto_if([&](const ModelFrame& frame) { return vetoes_ && frame.id % 5 == 0; });
  }

 private:
  [[nodiscard]] ModelFrame sum_of(std::span<const ModelFrame> group) const {
    ModelFrame sum = group.front();
    for (const ModelFrame& frame : group.subspan(1)) {
      std::ranges::transform(sum.values, frame.values, sum.values.begin(), std::plus());
      sum.lost |= frame.lost;
      if (frame.lost_before != sum.lost_before) sum.lost.set();
      sum.incomplete |= frame.incomplete || sum.lost.any();
    }
    if (sum.lost.any() && !keeps_places_) sum.lost.set();
    if (handles_loss_) sum.lost.reset();
    sum.id += 2;
    sum.fields.push_back(group.size());
    if (sum.id % 7 == 0) sum.lost |= 0b01000110;
    sum.incomplete |= sum.id % 7 == 0 || sum.id % 11 == 0;
    sum.blank();
    return sum;
  }

  Values give(const headrace_batch& batch, std::vector<std::uint32_t>& rejects) {
    const std::size_t count = std::min(size_, held_.size());
    Values sum{};
    for (std::size_t i = 0; i < count; ++i, held_.pop_front())
      std::ranges::transform(sum, held_.front(), sum.begin(), std::plus());
    headrace_result* const result = batch.add_result(&batch, static_cast<std::uint32_t>(count));
    if (result == nullptr) return sum;
    result->id += 2;
    result->fields[std::stoul(field_.substr(1))] = count;
    result->handles_loss = handles_loss_ ? 1 : 0;
    if (result->id % 7 == 0) {
      batch.mark_missing(result, 13, 1);
      batch.mark_missing(result, 3, 2);
      batch.mark_missing(result, 4, 1);
    }
    if (result->id % 11 == 0) batch.mark_missing(result, 9, 0);
    rejects.push_back(result->id % 5 == 0 ? 3 : 0);
    return sum;
  }

  void process(const headrace_batch& batch) override {
    EXPECT_GT(batch.most_results, batch.count);
    if (batch.count > 0 && std::exchange(restarts_, batch.frames[0]->restarts) != restarts_) {
      EXPECT_TRUE(held_.empty() || !flushes);
      held_.clear();
    }
    for (const Values& values : download<Values>(batch, batch.input)) held_.push_back(values);
    EXPECT_THAT(download<std::uint32_t>(batch, batch.kept), testing::Each(1));
    std::vector<Values> sums;
    std::vector<std::uint32_t> rejects;
    while (batch.count > 0 ? held_.size() >= size_ + delay_
                           : !held_.empty() && sums.size() < batch.most_results)
      sums.push_back(give(batch, rejects));
    upload(batch, batch.output, sums);
    if (vetoes_) upload(batch, batch.reject, rejects);
  }

  std::string field_;  // It is `f` and the field's index.
  std::size_t size_;
  std::size_t delay_;
  bool handles_loss_;
  bool keeps_places_;
  bool vetoes_;
  std::uint32_t restarts_ = 0;
  std::deque<Values> held_;
};

/// Only reads, and gives results. It vetoes by id, and sets the first field from `lost_before`.
class Inspect final : public RandomStage {
 public:
  explicit Inspect(test::Random& random) : every_(random.between(2, 30)) {
    flags = HEADRACE_STAGE_GIVES_RESULTS | HEADRACE_STAGE_READS_ONLY | HEADRACE_STAGE_VETOES;
  }

  void apply(Model& model) const override {
    model.veto_if([&](const ModelFrame& frame) { return frame.id % every_ == 0; });
    for (ModelFrame& frame : model.frames) frame.fields[0] += frame.lost_before + frame.values[0];
  }

 private:
  void process(const headrace_batch& batch) override {
    const std::vector<Values> input = download<Values>(batch, batch.input);
    std::vector<std::uint32_t> rejects;
    for (std::uint32_t i = 0; i < batch.count; ++i) {
      headrace_result* const result = batch.add_result(&batch, 1);
      result->fields[0] += batch.frames[i]->lost_before + input[i][0];
      result->handles_loss = 1;
      rejects.push_back(result->id % every_ == 0 ? 1 : 0);
    }
    upload(batch, batch.reject, rejects);
  }

  std::uint64_t every_;
};

/// A stage of version 1 that counts the frames, and vetoes all but every second one.
class EverySecond final : public RandomStage {
 public:
  EverySecond() { flags = HEADRACE_STAGE_READS_ONLY | HEADRACE_STAGE_VETOES; }

  void apply(Model& model) const override {
    std::vector<ModelFrame> all = std::exchange(model.frames, {});
    for (std::size_t i = 0; i < all.size(); i += 2) model.frames.push_back(all[i]);
    model.vetoed += all.size() / 2;
  }

 private:
  void process(const headrace_batch& batch) override {
    std::vector<std::uint32_t> rejects = download<std::uint32_t>(batch, batch.kept);
    for (std::uint32_t& word : rejects) word = word != 0 ? seen_++ % 2 : 0;
    upload(batch, batch.reject, rejects);
  }

  std::uint32_t seen_ = 0;
};

std::vector<ModelFrame> random_frames(test::Random& random) {
  std::vector<ModelFrame> frames(random.between(0, 150));
  const bool with_meta = random.chance(0.5);
  ModelFrame state;
  for (ModelFrame& frame : frames) {
    const std::uint64_t lost = random.chance(0.05) ? random.between(1, 3) : 0;
    state.id += 1 + lost;
    state.lost_before += lost;
    if (random.chance(0.04)) state = {1, state.restarts + 1, state.lost_before};
    frame = state;
    frame.fields = {random.between(0, 1000)};
    if (with_meta && random.chance(0.3)) frame.meta = std::to_string(frame.fields[0]);
    for (std::uint16_t& value : frame.values) value = random.between<std::uint16_t>(0, 9);
    if (random.chance(0.1)) frame.lost = random.between(1, 255);
    frame.incomplete = frame.lost.any();
    frame.blank();
  }
  return frames;
}

struct RandomChain {
  RandomChain(test::Random& random, Model& model) {
    const std::size_t count = random.between(1, 5);
    const std::size_t must_give = random.between<std::size_t>(0, count - 1);
    for (std::size_t i = 0; i < count; ++i)
      add(random.between(0, i == must_give ? 2 : 5), random, model);
    sparse = random.chance(0.2);
    text = "[" + text + (sparse ? "{type: sparsify, threshold: 4}]" : "]");
  }

  void add(std::uint32_t kind, test::Random& random, Model& model) {
    if (kind == 4) {
      text += "{type: veto, threshold: 8}, ";
      return model.veto_if([](const auto& frame) { return std::ranges::max(frame.values) <= 8; });
    }
    if (kind == 5) {
      text += "{type: scale_offset, offset: 1}, ";
      for (ModelFrame& frame : model.frames) {
        for (std::uint16_t& value : frame.values) ++value;
        frame.blank();
      }
      return;
    }
    if (kind < 2)
      stages.push_back(std::make_unique<GroupSum>(random, fmt::format("f{}", fields++)));
    if (kind == 2) stages.push_back(std::make_unique<Inspect>(random));
    if (kind == 3) stages.push_back(std::make_unique<EverySecond>());
    const std::string name = fmt::format("kind{}_{}", kind, stages.size());
    own[name] = stages.back()->interface();
    text += "{type: plugin, name: " + name + "}, ";
    stages.back()->apply(model);
  }

  std::string text;
  std::vector<std::unique_ptr<RandomStage>> stages;
  std::map<std::string, headrace_stage> own;
  std::size_t fields = 1;
  bool sparse = false;
};

void send_in_random_batches(test::BuilderRig& rig, std::span<const ModelFrame> rest,
                            test::Random& random) {
  while (!rest.empty()) {
    const std::span batch = rest.first(std::min<std::size_t>(random.between(1, 12), rest.size()));
    rest = rest.subspan(batch.size());
    ClosedFrames closed;
    std::vector<Values> values;
    for (const ModelFrame& frame : batch) {
      closed.frames.push_back(
          {frame.id, frame.restarts, {}, 16, {}, frame.missing(), frame.fields});
      closed.lost_before.push_back(frame.lost_before);
      closed.meta.push_back(frame.meta);
      values.push_back(frame.values);
    }
    if (std::ranges::all_of(closed.meta, &std::string::empty)) closed.meta.clear();
    rig.send(std::move(closed), values.data());
  }
}

Values dense_values(const test::BuilderRig::Published& frame) {
  Values values{};
  if (frame.info.parts.empty()) {
    std::memcpy(values.data(), frame.bytes.data(), std::min(frame.bytes.size(), sizeof values));
    return values;
  }
  for (std::size_t i = 0; i < frame.info.parts[0].type.shape[0]; ++i) {
    std::uint32_t index = 0;
    std::memcpy(&index, &frame.bytes.at(4 * i), 4);
    std::memcpy(&values.at(index), &frame.bytes.at(frame.info.parts[1].offset + 2 * i), 2);
  }
  return values;
}

void expect_frame(const test::BuilderRig::Published& got, ModelFrame wanted, bool sparse) {
  for (std::uint16_t& value : wanted.values) value = sparse && value <= 4 ? 0 : value;
  EXPECT_EQ(std::tie(got.info.id, got.info.restarts, got.lost_before, got.meta, got.info.fields),
            std::tie(wanted.id, wanted.restarts, wanted.lost_before, wanted.meta, wanted.fields));
  EXPECT_TRUE(got.info.missing == wanted.missing()) << wanted.id;
  EXPECT_EQ(dense_values(got), wanted.values) << wanted.id;
}

using RandomResultChains = test::OnEachDevice;

TEST_P(RandomResultChains, AgreeWithTheModelAndBalance) {
  for (std::uint64_t seed = 0; seed < 300 && !HasFailure(); ++seed) {
    test::Random random(seed);
    const std::vector<ModelFrame> input = random_frames(random);
    Model model{input};
    const RandomChain chain(random, model);
    SCOPED_TRACE(fmt::format("seed {}: {}", seed, chain.text));
    const std::uint32_t batch = random.between(1, 10);
    test::BuilderRig rig({.device = GetParam(),
                          .stages = chain.text,
                          .own = chain.own,
                          .batch = batch,
                          .pool_batches = random.chance(0.5) ? 4U : 64U});
    rig.holds = random.chance(0.5);
    send_in_random_batches(rig, input, random);
    rig.drain();

    const BatchBuilder::Counters& counters = rig.builder->counters();
    EXPECT_EQ(counters.published + counters.vetoed + counters.merged, input.size());
    EXPECT_EQ(std::tie(counters.vetoed, counters.merged), std::tie(model.vetoed, model.merged));
    EXPECT_EQ(rig.chain.fields.size(), chain.fields);
    EXPECT_THAT(rig.sizes, testing::Each(testing::AllOf(testing::Gt(0), testing::Le(batch))));
    ASSERT_EQ(rig.published.size(), model.frames.size());
    for (std::size_t i = 0; i < model.frames.size(); ++i)
      expect_frame(rig.published[i], model.frames[i], chain.sparse);
    rig.held.clear();
    EXPECT_EQ(rig.pool.free_bytes(), rig.pool.buffer().size());
  }
}

INSTANTIATE_TEST_SUITE_P(On, RandomResultChains,
                         testing::Values(test::Device::cpu, test::Device::cpu_threads,
                                         test::Device::gpu),
                         test::name_of_device);

}  // namespace
}  // namespace headrace
