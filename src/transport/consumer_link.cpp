#include "transport/consumer_link.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "transport/path.hpp"

namespace headrace {
namespace {

std::string peer_of(ucp_conn_request_h request) {
  ucp_conn_request_attr_t attributes{};
  attributes.field_mask = UCP_CONN_REQUEST_ATTR_FIELD_CLIENT_ADDR;
  if (ucp_conn_request_query(request, &attributes) != UCS_OK) return "an unknown address";
  return Address(attributes.client_address).text();
}

}  // namespace

ConsumerLink::ConsumerLink(const ucx::Context& context, ucp_conn_request_h request,
                           const Offering& offering)
    : offering_(offering), name_(peer_of(request)), channel_(context) {
  channel_.accept(request);
}

bool ConsumerLink::progress(Time time) {
  const bool worked =
      channel_.progress(time, joined() ? protocol::kSilence : protocol::kSilenceWhileJoining);
  for (const protocol::Message& message : channel_.take_messages()) {
    std::visit([&](const auto& content) { handle(content); }, message);
  }
  for (const std::uint64_t sequence : channel_.take_completed()) {
    if (sequence != protocol::kProbe) continue;
    path_ = path_from_probe(channel_.probe_protocol());
    channel_.send(*path_);
  }
  return worked;
}

void ConsumerLink::handle(const protocol::Hello& hello) {
  if (!group_.empty()) return channel_.fail("protocol error: a second hello");
  protocol::Welcome welcome = offering_.welcome;
  welcome.version = std::min(hello.newest_version, protocol::kNewestVersion);
  try {
    if (welcome.version < std::max(hello.oldest_version, protocol::kOldestVersion)) {
      reject(
          "the relay speaks protocol versions {} to {} and the consumer {} to {}; upgrade the "
          "older one",
          protocol::kOldestVersion, protocol::kNewestVersion, hello.oldest_version,
          hello.newest_version);
    }
    protocol::check_group_name(hello.group);
  } catch (const InputError& error) {
    log::warn("refused the consumer at {}: {}", name_, error.what());
    return channel_.send(protocol::Refusal{error.what()});
  }
  group_ = hello.group;
  channel_.send(welcome);
}

void ConsumerLink::handle(const protocol::Grant& grant) {
  const std::uint64_t frames = std::min(grant.frames, grant.bytes / offering_.frame_bytes);
  if (group_.empty() || grant_.frames > 0 || frames == 0) {
    return channel_.fail("protocol error: a grant out of turn, or too small for one frame");
  }
  grant_ = {frames, frames * offering_.frame_bytes};
  space_ = Extents(grant_.bytes);
  // As large as a batch, since UCX chooses by size. It also maps the memory before frames need it.
  const std::uint64_t bytes = std::min(frames, offering_.batch_frames) * offering_.frame_bytes;
  channel_.send_bulk(protocol::kProbe, {offering_.pool.buffer().data(), bytes},
                     offering_.registration, nullptr);
}

void ConsumerLink::handle(const protocol::Release& release) {
  for (const std::uint64_t sequence : release.sequences) {
    const auto held = held_.extract(sequence);
    if (!held) return channel_.fail("protocol error: it gave back a batch that it does not hold");
    space_.give_back(held.mapped());
    const std::uint64_t frames = held.mapped().size / offering_.frame_bytes;
    held_frames_ -= frames;
    delivered_ += frames;
  }
}

std::uint64_t ConsumerLink::room_for(std::uint64_t wanted, Time time) const {
  // A frozen consumer must not tie up the pool with transfers that never complete.
  if (!streaming() || channel_.bytes_in_flight() > backlog_limit(offering_.pool) / 2) return 0;
  const std::uint64_t frames =
      space_.find(wanted * offering_.frame_bytes).size / offering_.frame_bytes;
  // Filling every sliver as it frees up would grind a busy stream down to one frame a message.
  const bool sliver = 2 * frames < std::min(wanted, grant_.frames);
  return sliver && time - last_sent_ < 1ms ? 0 : frames;
}

void ConsumerLink::send(const SharedBatch& batch, std::size_t first, std::size_t count,
                        std::uint64_t lost_to_group, Time time) {
  const ByteRange place = space_.find(count * offering_.frame_bytes);
  space_.take(place);
  held_.emplace(++sequence_, place);
  held_frames_ += count;
  last_sent_ = time;
  const std::span frames = std::span(batch->frames).subspan(first, count);
  channel_.send(protocol::Notice{sequence_,
                                 place.offset,
                                 batch->lost_before[first] + lost_to_group,
                                 batch->lost_before[first + count - 1] + lost_to_group,
                                 {frames.begin(), frames.end()}});
  channel_.send_bulk(sequence_, {batch->memory.data() + first * offering_.frame_bytes, place.size},
                     offering_.registration, batch);
}

void ConsumerLink::end(std::uint64_t lost) {
  ended_ = true;
  channel_.send(protocol::End{sequence_, lost});
}

}  // namespace headrace
