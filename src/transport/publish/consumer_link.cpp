#include "transport/publish/consumer_link.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "memory/trace.hpp"
#include "transport/path/path.hpp"
#include "transport/path/path_diagnosis.hpp"
#include "transport/publish/acceptor.hpp"
#include "transport/publish/user_buffers.hpp"

namespace headrace {
namespace {

// Large batches are split, because each completed transfer shows that the peer is alive, however
// slow the network is.
constexpr std::uint64_t kLargestTransfer = 8 * kMiB;
// UCX prefers to copy smaller transfers, so they say nothing about the path.
constexpr std::uint64_t kTellingTransfer = kMiB;

}  // namespace

ConsumerLink::ConsumerLink(Admitted admitted, HubState& hub, Acceptor& acceptor)
    : hub_(hub),
      acceptor_(acceptor),
      channel_(std::move(admitted.channel)),
      join_(std::move(admitted.join)),
      name_(std::move(admitted.name)) {}

ConsumerLink::~ConsumerLink() {
  hub_.pool.retire(reserved_, credit_.pinned(), join_.liveness);
  acceptor_.close_channel(std::move(channel_), refusal_.has_value());
}

void ConsumerLink::welcome() {
  protocol::Welcome welcome{hub_.relay, hub_.restarts, hub_.stream};
  if (LivenessSocket::is_alive(join_.liveness)) {
    welcome.liveness = liveness_.emplace().name();
    welcome.pool = hub_.pool.key();
    if (!join_.worker.empty()) channel_->watch(join_.liveness);
  }
  channel_->send(welcome);
}

void ConsumerLink::start() {
  state_ = State::streaming;
  channel_->send(path_);
}

void ConsumerLink::refuse(const protocol::Refusal& refusal) {
  if (gone()) return;
  channel_->send(refusal);
  refusal_ = refusal.reason;
}

void ConsumerLink::refuse_violation(std::string_view breach) {
  refuse({fmt::format("it broke the protocol: {}", breach)});
}

bool ConsumerLink::progress(Time time) {
  const bool worked =
      channel_->progress(time, joined() ? protocol::kSilence : protocol::kJoiningDeadline);
  for (const protocol::Message& message : channel_->take_messages()) {
    if (!refusal_) std::visit([&](const auto& content) { handle(content); }, message);
  }
  if (const auto& breach = channel_->breach()) refuse_violation(*breach);
  for (const std::string& probe : channel_->take_probes()) {
    protocol::Path path = path_from_probe(probe);
    path.why_copy = why_copy_;
    diagnose_path(path, {hub_.capabilities, join_.capabilities, liveness_.has_value(),
                         hub_.pool.key().memory, join_.memory});
    // The report keeps the slowest path that frames have taken.
    if (path_.why_copy.empty() || (info_of(path_).zero_copy() && !info_of(path).zero_copy()))
      learn_path(std::move(path));
  }
  if (!joined() && time - arrived_ > protocol::kJoiningDeadline) {
    refuse({fmt::format("it was not ready within {} s", protocol::kJoiningDeadline / 1s), true});
  }
  return worked;
}

bool ConsumerLink::should_probe(const ucx::Registration& memory, bool lent, std::uint64_t bytes) {
  bool& probed_such = memory.is_host() ? probed_lent_host_ : probed_lent_device_;
  const bool news = lent && bytes >= kTellingTransfer && !std::exchange(probed_such, true);
  return !std::exchange(probed_, true) || news;
}

void ConsumerLink::learn_path(protocol::Path path) {
  path_ = std::move(path);
  path_news_ = true;
  for (const Require require : {require_, hub_.require}) {
    if (const auto why = shortfall(path_, require)) return refuse({*why});
  }
  if (joined()) {
    channel_->send(path_);
  } else {
    state_ = State::ready;
  }
}

protocol::Terms ConsumerLink::terms_for(const protocol::Grant& grant) const {
  const std::uint64_t frame_bytes = hub_.stream.frame_bytes();
  protocol::Terms terms{grant.frames, grant.bytes, grant.why_copy.substr(0, 256)};
  std::ranges::replace_if(terms.why_copy, [](char letter) { return letter < ' '; }, '?');
  const auto limit_to = [&](std::uint64_t bytes) {
    if (frame_bytes > 0) terms.frames = std::min(terms.frames, bytes / frame_bytes);
    terms.bytes = frame_bytes > 0 ? terms.frames * frame_bytes : bytes;
  };
  limit_to(grant.bytes);
  if (!terms.why_copy.empty()) return terms;

  // A default capacity takes a third of what is unreserved, so that later consumers find room too.
  const std::uint64_t free = hub_.pool.unreserved();
  const std::uint64_t wanted = grant.flexible
                                   ? std::min(terms.bytes, std::max(free / 3, 2 * hub_.batch_bytes))
                                   : terms.bytes;
  if (wanted <= free) {
    limit_to(wanted);
  } else {
    terms.why_copy = fmt::format(
        "it would hold {} of the relay's pool, which has {} to spare (raise output.pool, or lower "
        "--capacity)",
        format_size(wanted), format_size(free));
  }
  return terms;
}

void ConsumerLink::handle(const protocol::Grant& grant) {
  if (state_ != State::welcomed) return refuse_violation("a second grant");
  if (grant.frames == 0 || grant.frames > protocol::kMaxCapacity ||
      grant.bytes < std::max<std::uint64_t>(hub_.stream.frame_bytes(), 1) ||
      grant.bytes > protocol::kMaxCapacityBytes) {
    return refuse_violation(
        fmt::format("a grant of {} frames in {} bytes", grant.frames, grant.bytes));
  }
  if (grant.why_copy.empty() && !liveness_)
    return refuse_violation("it claims to have mapped the pool");
  const protocol::Terms terms = terms_for(grant);
  credit_ = Credit(grant, terms, hub_.stream.varies);
  flexible_ = grant.flexible;
  keeps_batches_ = grant.keeps_batches;
  require_ = grant.require;
  why_copy_ = terms.why_copy;
  state_ = State::probing;
  channel_->send(terms);
  const Buffer& pool = hub_.pool.frames().buffer();
  if (terms.why_copy.empty()) {
    // Each frame that the consumer holds may keep a different slot from being reused.
    const std::uint64_t scattered = hub_.whole_slots ? terms.frames * hub_.batch_bytes : 0;
    reserved_ = std::max(terms.bytes, std::min(scattered, hub_.pool.unreserved() / 3));
    hub_.pool.reserve(reserved_);
    return learn_path(path_in_place(pool.kind()));
  }
  // The probe is as large as a batch, because UCX chooses its protocol by size. It also makes UCX
  // map the memory before the first frame needs it.
  const std::uint64_t bytes = std::min({terms.bytes, hub_.batch_bytes, kLargestTransfer});
  channel_->send_bulk(protocol::kProbe, pool.bytes().first(bytes), hub_.pool.registration(),
                      nullptr, true);
  probed_ = true;
}

void ConsumerLink::handle(const protocol::Release& release) {
  const Time time = now();
  for (const std::uint64_t sequence : release.sequences) {
    const auto released = credit_.release(sequence);
    if (!released) return refuse_violation("it gave back a batch that it does not hold");
    hub_.turnaround.add(time - released->spent, released->frames);
    constexpr std::array kFates{&GroupCounts::delivered, &GroupCounts::declined,
                                &GroupCounts::skipped};
    given_back_.*kFates.at(static_cast<std::size_t>(release.fate)) += released->frames;
  }
}

void ConsumerLink::handle(const protocol::Goodbye& goodbye) {
  said_goodbye_ = true;
  given_back_.delivered += credit_.confirm(goodbye.handed_out);
  channel_->send(protocol::Goodbye{});
}

void ConsumerLink::collect_released(GroupCounts& counts) {
  counts.delivered += given_back_.delivered;
  counts.declined += given_back_.declined;
  counts.skipped += given_back_.skipped;
  given_back_ = {};
}

Credit::Room ConsumerLink::room_for(const OutgoingBatch& outgoing, FrameSpan wanted,
                                    Time time) const {
  if (!streaming()) return {};
  if (keeps_batches_) wanted = wanted.first(std::max<std::uint64_t>(credit_.frames() / 2, 1));
  bool in_place = reserved_ > 0 && !outgoing.lent;
  // A run of frames may begin in the middle of a slot, so one extra slot is allowed.
  if (in_place &&
      in_place_.exceeds(outgoing, reserved_ + outgoing.batch->memory.range().size - 1)) {
    const bool may_copy = keeps_batches_ && credit_.held_batches() == 1;
    if (!starved() || (flexible_ && !hub_.stream.varies && !may_copy)) return {.full = true};
    // The consumer is waiting for capacity that it was promised, so it gets a copy.
    in_place = false;
  }
  const Credit::Room room = credit_.room_for(wanted, in_place, starved());
  // A frozen consumer must not tie up the pool with transfers that never complete.
  const bool clogged =
      room.where != protocol::Where::pool && (channel_->bytes_in_flight() > hub_.max_in_flight ||
                                              in_flight_.exceeds(outgoing, hub_.max_in_flight));
  // Sending into every small gap as it opens would reduce a busy stream to one frame per batch.
  const bool sliver = 2 * room.frames < std::min(wanted.size(), credit_.frames());
  return !room.full && (clogged || (sliver && time - last_sent_ < 1ms)) ? Credit::Room{} : room;
}

void ConsumerLink::tell_it_is_full() {
  const protocol::Full full{sequence_, credit_.held_batches()};
  if (keeps_batches_ && starved() && full.held_batches > 0 &&
      std::exchange(told_full_, full) != full)
    channel_->send(full);
}

void ConsumerLink::send(const OutgoingBatch& outgoing, std::size_t first, const Credit::Room& room,
                        std::uint64_t lost_to_group, Time time) {
  const TraceRange range("send");
  const FrameBatch& batch = *outgoing.batch;
  const std::span frames = std::span(batch.frames).subspan(first, room.frames);
  const ByteRange part{FrameSpan(batch.frames).first(first).bytes(), FrameSpan(frames).bytes()};
  const bool in_place = room.where == protocol::Where::pool;
  protocol::Notice notice{
      ++sequence_,
      room.where,
      in_place ? batch.memory.range().offset + part.offset : room.receive_buffer.offset,
      batch.lost_before[first] + lost_to_group,
      batch.lost_before[first + room.frames - 1] + lost_to_group,
      {frames.begin(), frames.end()},
      transfers_ + 1};
  last_sent_ = time;
  credit_.spend(sequence_, room, part.size, in_place ? in_place_.keep(outgoing, part) : nullptr,
                time);
  if (in_place || part.size == 0) return channel_->send(notice);

  const auto transfer = [&](std::uint64_t offset, Bytes bytes, const ucx::Registration& memory,
                            const std::shared_ptr<const void>& owner) {
    for (std::uint64_t done = 0; done < bytes.size(); done += kLargestTransfer) {
      const std::uint64_t size = std::min(kLargestTransfer, bytes.size() - done);
      notice.transfers.push_back({offset + done, size});
      channel_->send_bulk(++transfers_, bytes.subspan(done, size), memory, owner,
                          should_probe(memory, outgoing.lent != nullptr, size));
    }
  };
  if (outgoing.lent) {
    for (const UserBuffers::Piece& piece : outgoing.lent->pieces) {
      transfer(piece.offset, piece.bytes, piece.registration, outgoing.lent);
    }
  } else {
    transfer(0, {batch.memory.data() + part.offset, part.size}, hub_.pool.registration(),
             in_flight_.keep(outgoing, part));
  }
  channel_->send(notice);
  if (why_copy_.empty()) {
    why_copy_ = outgoing.lent
                    ? "the publisher sends from buffers outside its pool"
                    : "they do not fit its share of the pool (raise the publisher's pool_bytes)";
  }
}

void ConsumerLink::end(std::uint64_t lost) {
  state_ = State::ended;
  channel_->send(protocol::End{sequence_, lost});
}

}  // namespace headrace
