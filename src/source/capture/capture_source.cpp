// The `capture` source: a pcap or pcapng file, or a pipe that carries one.
#include "source/capture/capture_feed.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

class CaptureSource final : public Source {
 public:
  CaptureSource(std::filesystem::path path, PacketFilter filter)
      : path_(std::move(path)), filter_(std::move(filter)) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::recorded; }
  [[nodiscard]] std::uint32_t feed_count() const override { return 1; }
  [[nodiscard]] std::string describe() const override { return "capture " + path_.string(); }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    feeds.push_back(
        std::make_unique<CaptureFeed>(path_, filter_, context.memory, context.ring_bytes));
    return feeds;
  }

 private:
  std::filesystem::path path_;
  PacketFilter filter_;
};

std::unique_ptr<Source> read_capture(const SourceRequest& request) {
  const Setting& path = request.setting.require("path", "scan.pcapng");
  const std::filesystem::path file =
      path.text() == kStandardInput ? kStandardInput : request.folder / path.text();
  PacketFilter filter = read_filter(request.setting);
  // Reading a pipe's header here would take it from the feed.
  if (!is_pipe(file)) path.with_location([&] { CaptureFile(file, nullptr).read_header(); });
  return std::make_unique<CaptureSource>(file, std::move(filter));
}

}  // namespace

SourceType source_types::capture() {
  return {{"path", "port", "from", "group", "vlan", "ethertype"}, read_capture};
}

}  // namespace headrace
