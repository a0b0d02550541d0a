// The `recording` source: a file that `--save` wrote.
#include "core/frame_limits.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "source/recording/recording_feed.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

class RecordingSource final : public FrameSource {
 public:
  RecordingSource(const ReplayOptions& options, std::optional<double> speed)
      : path_(options.path), speed_(speed), reader_(std::make_unique<RecordingReader>(options)) {}

  [[nodiscard]] const FrameStore::Contents& contents() const { return reader_->contents(); }
  [[nodiscard]] const StreamInfo& stream() const override { return contents().stream.info; }
  [[nodiscard]] StreamOrigin origin() const override {
    StreamOrigin origin =
        contents().stream.origin.value_or(StreamOrigin::unknown(contents().has_times));
    origin.waits = origin.recorded = true;
    return origin;
  }
  [[nodiscard]] std::string describe() const override { return "recording " + path_.string(); }

  [[nodiscard]] std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& context) const override {
    for (const std::string& warning : contents().warnings)
      context.log(log::Level::warning, "{}: {}", path_.string(), warning);
    return make_recording_feed(*reader_, speed_, context);
  }

 private:
  std::filesystem::path path_;
  std::optional<double> speed_;
  /// The file stays open from the check to the replay, so that its stream cannot change.
  std::unique_ptr<RecordingReader> reader_;
};

std::optional<double> parse_replay_speed(std::string_view text) {
  const std::string word = lower_case(text);
  if (word == "max") return std::nullopt;
  if (word == "recorded") return 1;
  try {
    if (const double speed = parse_number(text); speed >= 1e-6 && speed <= 1e6) return speed;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): the message below says more.
  }
  reject("write max, recorded, or a multiple of the recorded pace from 1e-6 to 1e6, such as 0.5");
}

std::unique_ptr<FrameSource> read_recording(const FrameSourceRequest& request) {
  if (request.frame)
    request.setting.refuse("a recording says what its frames are, so remove `frame`");
  const Setting& path = request.setting.require("path", "scan.h5");
  ReplayOptions options{request.folder / path.text()};
  if (const Setting* metadata = request.setting.find("metadata")) {
    options.metadata =
        metadata->text() == "none" ? std::filesystem::path() : request.folder / metadata->text();
  }
  if (const Setting* relay = request.setting.find("relay"))
    options.relay = relay->count(0, UINT32_MAX);
  if (const Setting* samples = request.setting.find("samples")) {
    if (!lower_case(options.path.extension().string()).starts_with(".sigmf"))
      samples->refuse("only a SigMF recording is cut into frames; remove this key");
    options.samples = samples->count(1, kLargestFrame);
  }
  const Setting* pace = request.setting.find("pace");
  const std::optional<double> speed = pace != nullptr ? pace->as(parse_replay_speed) : std::nullopt;
  auto source =
      path.with_location([&] { return std::make_unique<RecordingSource>(options, speed); });
  if (speed && !source->contents().has_times)
    pace->refuse(fmt::format("{} has no times; remove this key", options.path.string()));
  return source;
}

}  // namespace

SourceType source_types::recording() {
  return {{"path", "metadata", "relay", "pace", "samples"}, read_recording};
}

}  // namespace headrace
