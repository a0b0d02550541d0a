// Messages, each after its 16-bit length, through the parser and the tracker, and back into
// messages.
#include <algorithm>
#include <vector>

#include "stream2/cbor_item.hpp"
#include "stream2/series_encoder.hpp"
#include "stream2/series_tracker.hpp"
#include "target.hpp"
#include "transport/wire/meta.hpp"

namespace {

using namespace headrace;           // NOLINT(google-build-using-namespace)
using namespace headrace::stream2;  // NOLINT(google-build-using-namespace)

void expect_valid(const CborWriter& message) {
  std::vector<std::byte> bytes(message.size());
  message.copy_to(bytes.data(), false);
  CborItem::read(bytes);
}

/// Nothing that the parser has accepted may be refused later, as that would end a relay.
void pass_on(const FrameFormat& format, SeriesTracker& tracker) try {
  SeriesEncoder encoder(format.stream(), "{}");
  std::vector<std::byte> scratch;
  for (const SeriesTracker::Result& result : tracker.results()) {
    if (const auto* event = std::get_if<StreamEvent>(&result)) {
      event->acquisition.check();
      encoder.begin(event->acquisition);
      continue;
    }
    const Image& image = std::get<SeriesTracker::Frame>(result).image;
    std::vector<std::byte> bytes(format.most_bytes(image));
    FrameInfo frame{.id = image.id, .fields = image.fields};
    format.write(image, bytes.data(), frame, scratch);
    check_meta(image.meta);
    expect_valid(encoder.image(frame, bytes.data(), image.meta, 0));
  }
} catch (const Error&) {
  fuzz::expect(false);
}

}  // namespace

void headrace::fuzz::feed(Bytes input) {
  const FrameFormat format{{DType::uint16, {5, 10}}, 1, {}, input.size() % 2 == 0};
  SeriesTracker tracker(format, std::nullopt, log::Logger([](std::string_view) {}));
  // Each message has memory of its own, so that a read past its end is seen.
  std::vector<std::vector<std::byte>> messages;
  while (input.size() >= 2) {
    const Bytes one = input.subspan(2).first(
        std::min<std::size_t>(load<std::uint16_t>(input.data()), input.size() - 2));
    input = input.subspan(2 + one.size());
    tracker.take(parse_message(messages.emplace_back(one.begin(), one.end())), {});
  }
  tracker.finish();
  expect(tracker.counts().received == messages.size());
  pass_on(format, tracker);
}
