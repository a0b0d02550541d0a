// The `stream2` source: a DECTRIS detector, or anything else that pushes its messages.
#include <algorithm>
#include <deque>
#include <utility>

#include "core/names.hpp"
#include "source/source_table.hpp"
#include "stream2/format.hpp"
#include "stream2/stream2_feed.hpp"

namespace headrace {
namespace stream2 {
namespace {

// A start message does not say how the images will be compressed, so the first one is given this
// long to show it. A detector that waits for a trigger is then taken to have its default, bslz4.
constexpr Duration kTimeForFirstImage = 1s;
constexpr std::size_t kMostMessagesBeforeAnImage = 256;

class Stream2Source final : public FrameSource {
 public:
  explicit Stream2Source(FeedOptions options)
      : options_(std::move(options)), stream_(options_.format.stream()) {}

  [[nodiscard]] const StreamInfo& stream() const override { return stream_; }
  [[nodiscard]] StreamOrigin origin() const override { return {.timed = true}; }
  [[nodiscard]] std::string describe() const override { return "stream2 " + options_.endpoint; }
  [[nodiscard]] std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& context) const override {
    return stream2::make_feed(options_, context);
  }

 private:
  FeedOptions options_;
  StreamInfo stream_;
};

/// What is known of the frames. The pipeline file has the first word, and then the detector.
struct KnownFormat {
  std::optional<DType> dtype;
  std::vector<std::uint64_t> shape;
  std::optional<std::size_t> channels;
  std::vector<std::string> names;
  std::optional<bool> compressed;

  [[nodiscard]] bool has_type() const { return dtype && !shape.empty(); }

  void learn(const Start& start) {
    if (!dtype) dtype = start.dtype;
    if (shape.empty()) shape = start.shape;
    if (!channels && !start.channels.empty()) channels = start.channels.size();
  }

  void learn(const Image& image) {
    const Channel& first = image.channels.front();
    if (!dtype) dtype = first.type.dtype;
    if (shape.empty()) shape = first.type.shape;
    if (!channels) channels = image.channels.size();
    if (!compressed) compressed = first.codec == Channel::Codec::bslz4 && channels == 1;
  }

  /// Two chunks cannot be joined into one, so several channels are plain by default.
  [[nodiscard]] FrameFormat format() const {
    const std::size_t count = channels.value_or(1);
    FrameFormat format{
        {dtype.value_or(DType::uint32), shape}, count, names, compressed.value_or(count == 1)};
    if (format.plain_bytes() > kLargestFrame) {
      reject("the frames would have {}, and may have {} at most", format_size(format.plain_bytes()),
             format_size(kLargestFrame));
    }
    return format;
  }
};

void read_image_shape(const Setting& shape, KnownFormat& known) {
  const std::span<const Setting> lengths = shape.items();
  if (lengths.size() != 2 && lengths.size() != 3)
    shape.refuse("it takes [rows, columns], or [channels, rows, columns]");
  if (lengths.size() == 3) {
    const std::size_t count = lengths.front().count(2, kMostChannels);
    if (known.channels.value_or(count) != count)
      shape.refuse("its first length must be the number of names in source.channel");
    known.channels = count;
  }
  known.channels = known.channels.value_or(1);
  for (const Setting& length : lengths.last(2)) known.shape.push_back(length.count(1, 1U << 28U));
}

KnownFormat read_format_keys(const Setting& source) {
  KnownFormat known;
  if (const Setting* dtype = source.find("dtype")) {
    known.dtype = dtype_named(name_of(dtype->as(parse_dtype)));
    if (!known.dtype) dtype->refuse("stream2 has no such type; a detector's is uint16 or uint32");
  }
  if (const Setting* channel = source.find("channel")) {
    for (const Setting& name : channel->items()) known.names.push_back(name.text());
    if (known.names.empty() || known.names.size() > kMostChannels)
      channel->refuse(fmt::format("it takes 1 to {} names, such as threshold_1", kMostChannels));
    known.channels = known.names.size();
  }
  if (const Setting* shape = source.find("shape")) read_image_shape(*shape, known);
  if (const Setting* compression = source.find("compression"))
    known.compressed = compression->choice({"none", "bslz4"}) == 1;
  return known;
}

/// Reads messages until the frames' type is known, and leaves them for the feed.
KnownFormat learn_format(Receiver& receiver, const KnownFormat& keys, const GiveUp& stopped) {
  KnownFormat known = keys;
  std::deque<Message> seen;
  for (Time deadline = Time::max(); now() < deadline;) {
    if (stopped()) throw Stopped();
    std::optional<Message> message = receiver.next(kGiveUpPeriod);
    if (!message) continue;
    if (const auto* image = std::get_if<Image>(&*message)) {
      known.learn(*image);
      deadline = Time::min();
    } else if (const auto* start = std::get_if<Start>(&*message)) {
      known = keys;
      known.learn(*start);
      const bool settled = known.compressed || known.channels > 1;
      deadline = known.dtype ? now() + (settled ? 0s : kTimeForFirstImage) : Time::max();
      if (!known.dtype) log::info("series {} is armed; waiting for an image", start->series.id);
    }
    if (seen.size() == kMostMessagesBeforeAnImage) seen.pop_front();
    seen.push_back(std::move(*message));
  }
  receiver.put_back(std::move(seen));
  return known;
}

std::unique_ptr<FrameSource> read_stream2_source(const FrameSourceRequest& request) {
  const Setting& source = request.setting;
  const Setting& connect = source.require("connect", "\"tcp://192.0.2.9:31001\"");
  const HostPort detector = connect.as(parse_endpoint);
  if (detector.port == 0 || detector.host == "0.0.0.0")
    connect.refuse("it needs the detector's host and port; DECTRIS's port is 31001");
  if (request.frame) {
    source.refuse(
        "the detector says what its frames are, so remove `frame`; to start before it does, give "
        "source.dtype and source.shape");
  }
  FeedOptions options{.endpoint = "tcp://" + detector.text(), .timeout = request.timeout};
  KnownFormat known = read_format_keys(source);
  if (!known.has_type() && request.stopped) {
    log::info(
        "waiting for a series from {}, to learn the type of its images; with source.dtype and "
        "source.shape, the relay starts at once",
        options.endpoint);
    options.receiver = std::make_shared<Receiver>(options.endpoint, log::Logger());
    known = learn_format(*options.receiver, known, request.stopped);
  } else if (!known.has_type()) {
    // A check must not connect, since each message goes to only one of a detector's clients.
    log::warn(
        "a check does not connect to the detector, so it assumes a type for the images; give "
        "source.dtype and source.shape to check the real one");
    if (known.shape.empty()) known.shape = {1024, 1024};
  }
  options.format = source.with_location([&] { return known.format(); });
  if (options.receiver) options.receiver->limit_queue(options.format.plain_bytes());
  return std::make_unique<Stream2Source>(std::move(options));
}

}  // namespace
}  // namespace stream2

SourceType source_types::stream2() {
  SourceType type{{"connect", "dtype", "shape", "channel", "compression"},
                  stream2::read_stream2_source};
  type.hints = {{"listen", "write `connect`, with the detector's address"},
                {"token_file", "ZeroMQ has no token"}};
  return type;
}

}  // namespace headrace
