// The `generator` source: the test pattern, from memory.
#include <algorithm>

#include "source/generator/generator_feed.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

class GeneratorSource final : public Source {
 public:
  explicit GeneratorSource(const GeneratorOptions& options) : options_(options) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::blocking; }
  [[nodiscard]] std::uint32_t feed_count() const override { return options_.threads; }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("generator on {} thread(s)", options_.threads);
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    const std::uint64_t epoch = fresh_epoch();
    const auto end = std::make_shared<StreamEnd>(options_.frames);
    for (std::uint32_t index = 0; index < options_.threads; ++index) {
      feeds.push_back(std::make_unique<GeneratorFeed>(context.pattern, options_, end, index, epoch,
                                                      context.memory, context.ring_bytes));
    }
    return feeds;
  }

  [[nodiscard]] bool plays_pattern() const override { return true; }

 private:
  GeneratorOptions options_;
};

std::unique_ptr<Source> read_generator(const SourceRequest& request) {
  const Setting& source = request.setting;
  const bool one_stream = !request.layout.can_be_spread();
  GeneratorOptions generator;
  if (const Setting* frames = source.find("frames")) generator.frames = frames->as(parse_count);
  if (const Setting* rate = source.find("rate")) generator.rate = rate->as(parse_rate);
  // Small frames are assembled fastest if they come in order.
  const bool small = request.layout.frame_bytes() <= kSmallFrameBytes;
  generator.threads = one_stream || small ? 1 : std::clamp(usable_cores() / 4, 1U, 4U);
  if (const Setting* threads = source.find("threads")) {
    generator.threads =
        threads->count_or_auto(1, one_stream ? 1 : kMaxPorts).value_or(generator.threads);
  }
  return std::make_unique<GeneratorSource>(generator);
}

}  // namespace

SourceType source_types::generator() { return {{"frames", "rate", "threads"}, read_generator}; }

}  // namespace headrace
