// The `relay` source: another relay or a publisher, or several whose frames are joined.
#include <fmt/ranges.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "discovery/etcd_url.hpp"
#include "source/relay/relay_feed.hpp"
#include "source/relay/upstream.hpp"
#include "source/source_table.hpp"
#include "transport/batch/batch.hpp"
#include "transport/join/joined_stream.hpp"
#include "transport/path/path.hpp"
#include "transport/wire/invitation.hpp"

namespace headrace {
namespace {

// A check or a doctor does not wait for a relay to come up.
constexpr Duration kBriefWait = 1s;

class RelaySource final : public FrameSource {
 public:
  explicit RelaySource(RelayFeed::Options options) : options_(std::move(options)) {}

  [[nodiscard]] const StreamInfo& stream() const override { return options_.stream; }
  [[nodiscard]] StreamOrigin origin() const override { return options_.origin; }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("relay {}{}, in the group {}", fmt::join(options_.addresses, " "),
                       options_.modes.join ? " joined" : "", options_.subscriber.group);
  }
  [[nodiscard]] std::unique_ptr<FrameFeed> make_feed(
      const FrameFeedContext& context) const override {
    return std::make_unique<RelayFeed>(options_, context);
  }

 private:
  RelayFeed::Options options_;
};

HostPort parse_upstream(const std::string& text) {
  if (EtcdUrl::has_scheme(text) || parse_invitation(text))
    reject("it takes HOST:PORT, since the relay is asked for its frames' type before they flow");
  HostPort relay = HostPort::parse(text);
  if (relay.port == 0) reject("it needs the port that the relay printed after `listening`");
  return relay;
}

std::vector<HostPort> read_upstream_addresses(const Setting& connect, RelayFeed::Options& options) {
  if (connect.items().empty() || connect.items().size() > kMaxJoinedRelays)
    connect.refuse(fmt::format("it takes 1 to {} addresses", kMaxJoinedRelays));
  std::vector<HostPort> relays;
  for (const Setting& item : connect.items()) {
    const std::string name = relays.emplace_back(item.as(parse_upstream)).text();
    if (std::ranges::count(options.addresses, name) > 0) item.refuse("name each relay once");
    options.addresses.push_back(name);
  }
  return relays;
}

/// A relay needs every frame, so it must not share a group by accident. A fixed port gives a name
/// that lasts, so that a restarted relay takes its own place again.
std::string own_group_name(std::uint16_t listening_port) {
  constexpr std::size_t kLongestHost = 32;
  static std::atomic<unsigned> made{0};
  std::array<char, 256> buffer{};
  gethostname(buffer.data(), buffer.size() - 1);
  std::string host = std::string(buffer.data()).substr(0, kLongestHost);
  std::ranges::replace_if(
      host, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return listening_port != 0 ? fmt::format("relay-{}-{}", host, listening_port)
                             : fmt::format("relay-{}-{}.{}", host, getpid(), made++);
}

SubscriberOptions read_subscriber_keys(const FrameSourceRequest& request) {
  const Setting& source = request.setting;
  SubscriberOptions options;
  if (const Setting* group = source.find("group")) {
    options.group = group->text();
    group->with_location([&] { protocol::check_membership(options.group, options.sharing, {}); });
  } else {
    options.group = own_group_name(request.listening_port);
    // Should two relays still have one name, the second then stands by and says so.
    options.sharing = Sharing::by_id;
  }
  if (const Setting* file = source.find("token_file"))
    options.token = file->with_location([&] { return read_token(request.folder / file->text()); });
  if (const Setting* require = source.find("require")) options.require = require->as(parse_require);
  if (const Setting* timeout = source.find("connect_timeout"))
    options.connect_timeout = timeout->as(parse_duration);
  return options;
}

/// A publisher's messages have no type of their own, so the pipeline file has to give it.
void apply_frame_type(const FrameSourceRequest& request, StreamInfo& stream) {
  const bool messages = has_messages(stream);
  if (!messages && request.frame) {
    reject("this stream says itself what its frames are, so remove `frame` from the pipeline");
  }
  if (!messages) return;
  if (!request.frame || request.setting.find("connect")->is_list()) {
    reject(
        "this publisher has declared no type for its frames; give it `shape` and `dtype`, or, if "
        "it is "
        "the only one, give this pipeline `frame: {{shape: ..., dtype: ...}}`");
  }
  stream.varies = false;
  stream.dtype = request.frame->dtype;
  stream.shape = request.frame->shape;
}

std::unique_ptr<FrameSource> read_relay(const FrameSourceRequest& request) {
  const Setting& connect = request.setting.require("connect", "127.0.0.1:13341");
  RelayFeed::Options options{.subscriber = read_subscriber_keys(request)};
  const std::vector<HostPort> relays = read_upstream_addresses(connect, options);
  if (const Setting* follow = request.setting.find("follow")) options.modes.follow = follow->flag();

  const Duration wait =
      request.stopped ? options.subscriber.connect_timeout.value_or(Duration::max()) : kBriefWait;
  return connect.with_location([&] {
    const auto answers = ask_upstream(
        relays, options.subscriber.token, wait,
        request.stopped ? request.stopped : [] { return false; });
    // A relay that is not up yet is checked when it connects.
    std::vector<RelayStream> streams;
    for (std::size_t i = 0; i < answers.size(); ++i) {
      const std::optional<Upstream>& one = answers[i];
      if (!one) continue;
      streams.push_back({options.addresses[i], one->stream, one->origin});
      options.running.push_back(i);
    }
    for (RelayStream& one : streams) apply_frame_type(request, one.stream);
    options.stream = streams.front().stream;
    StreamOrigin origin = streams.front().origin.value_or(StreamOrigin::unknown(true));
    if (connect.is_list()) {
      options.modes.join = request.timeout ? Joining{*request.timeout} : Joining{};
      JoinedStream joined = joined_stream(streams, relays.size());
      options.stream = std::move(joined.stream);
      origin = joined.origin;
    }
    options.origin = origin;
    return std::make_unique<RelaySource>(std::move(options));
  });
}

}  // namespace

SourceType source_types::relay() {
  SourceType type{{"connect", "group", "token_file", "require", "follow", "connect_timeout"},
                  read_relay};
  type.hints = {{"listen", "write `connect`, with the other relay's output.listen"}};
  return type;
}

}  // namespace headrace
