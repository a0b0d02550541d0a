#include "assemble/delimited_assembler.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <span>
#include <utility>

namespace headrace {
namespace {

constexpr const char* kOutOfOrder =
    "has packets out of order, as the field of layout.starts_frame shows; give a packet counter "
    "as layout.sequence to have them sorted";

}  // namespace

DelimitedAssembler::DelimitedAssembler(AssemblyRules rules, FrameSink& sink)
    : rules_(std::move(rules)),
      sink_(sink),
      counters_{std::vector<PortCounters>(1), {}},
      sequencer_(rules_, sink, *this, counters_.ports.front().packets) {}

bool DelimitedAssembler::add_coalesced(Fragment& coalesced, bool /*may_wait*/) {
  // An empty payload may still have a marker, unlike a preset's notice.
  if (coalesced.size == 0 && coalesced.kind != Fragment::Kind::payload) return true;
  if (opens_frames_) {
    sequencer_.add(coalesced);
    return true;
  }
  for (; coalesced.count > 0; drop_packets(coalesced, 1, rules_)) {
    if (!is_open_) return false;
    if (meets(rules_.starts_frame, coalesced.kept)) {
      if (coalesced.id == sequencer_.next_id() && !only_angle_shows_order()) close(lost_ == 0);
      return false;
    }
    Fragment packet = coalesced;
    packet.count = 1;
    sequencer_.add(packet);
  }
  return true;
}

std::unique_ptr<RunAssembler> DelimitedAssembler::next_run(const NextRun& run) const {
  auto next = std::make_unique<DelimitedAssembler>(rules_, sink_);
  next->first_restarts_ = run.restarts;
  next->previous_ = previous_;
  if (!run_has_begun_) next->known_start_ = known_start_;
  if (after_end_ && lost_ == 0) next->known_start_ = sequencer_.next_id();
  return next;
}

bool DelimitedAssembler::meets(const std::optional<Boundary>& boundary,
                               const std::uint64_t* fields) const {
  return boundary && boundary->is_met(fields[boundary->field], previous_);
}

void DelimitedAssembler::take(Fragment packets, Lifetime lifetime) {
  while (packets.count > 0) {
    const std::uint16_t taken = take_late(packets) ? 1 : take_run(packets, lifetime);
    packets.drop_front(taken);
    packets.kept += std::size_t{taken} * rules_.carried_fields();
    if (!turn_.may_overlap()) hand_over_closed();
  }
}

bool DelimitedAssembler::take_late(const Fragment& packets) {
  if (!closed_ || !turn_.is_of_turn_before(angle_of(packets))) return false;
  counters_.ports.front().packets.late += packets.packets;
  FrameInfo& info = closed_->info;
  if (info.missing.empty()) info.missing.push_back({info.size, 0});
  explain(info.id, warned_.disorder, kOutOfOrder);
  return true;
}

// The packets between two boundaries stay coalesced.
std::uint16_t DelimitedAssembler::take_run(const Fragment& packets, Lifetime lifetime) {
  prepare_for(packets);
  const std::uint64_t* fields = packets.kept;
  const bool agreed = agrees(fields);
  const std::uint32_t room =
      packets.size == 0 ? 1 : (rules_.frame_bytes - frame_.position) / packets.size;
  Fragment run = packets;
  run.count = 0;
  do {  // NOLINT(cppcoreguidelines-avoid-do-while)
    after_end_ = follow(fields);
    fields += rules_.carried_fields();
    ++run.count;
  } while (run.count < packets.count && !after_end_ && !closed_ && agreed && run.count < room &&
           !meets(rules_.starts_frame, fields) && agrees(fields));

  const bool too_long = room == 0 && frame_.places && !frame_.has_loss;
  if (too_long) {
    spoil(warned_.too_long,
          fmt::format("has more than the {} bytes of frame.shape; make the shape as large as the "
                      "longest frame, and check layout.starts_frame and layout.ends_frame",
                      rules_.frame_bytes));
  } else if (!agreed) {
    spoil(warned_.disagreement, fmt::format("has packets that disagree in `{}`",
                                            fmt::join(rules_.agreed_fields, "` or `")));
  }
  frame_.places &= room > 0;
  PacketCounts& counts = counters_.ports.front().packets;
  (too_long || !agreed ? counts.malformed : counts.placed) +=
      std::uint64_t{run.packets} * run.count;
  place(run, lifetime);
  if (after_end_) close(true);
  return run.count;
}

void DelimitedAssembler::prepare_for(const Fragment& packets) {
  const std::uint64_t lost = std::exchange(lost_, 0);
  const bool starts = meets(rules_.starts_frame, packets.kept);
  if (is_open_ && !starts) return bridge_loss(lost);
  if (is_open_ && only_angle_shows_order() && turn_.is_small_fall(angle_of(packets))) {
    return spoil(warned_.disorder, kOutOfOrder);
  }
  if (is_open_) close(lost == 0);
  const bool follows_boundary = lost == 0 && (starts || after_end_ || is_first_of_run(packets));
  run_has_begun_ = true;
  open(packets, tests(Boundary::Test::equals) ? starts : follows_boundary);
}

// A lidar may begin to send anywhere in a turn.
bool DelimitedAssembler::is_first_of_run(const Fragment& packets) const {
  const Numbering& numbering = rules_.numbering;
  if (!run_has_begun_ && known_start_ &&
      (numbering.counts == Numbering::Counts::nothing || packets.id == known_start_)) {
    return true;
  }
  if (run_has_begun_ || numbering.counts == Numbering::Counts::nothing ||
      tests(Boundary::Test::falls)) {
    return false;
  }
  return numbering.origin ? packets.id == numbering.origin
                          : packets.id == numbering.lowest && !numbering.wraps_often();
}

void DelimitedAssembler::open(const Fragment& packets, bool start_is_known) {
  is_open_ = true;
  frame_.slot = sink_.open();
  frame_.received = packets.time;
  frame_.start_is_known = start_is_known;
  frame_.has_loss = false;
  frame_.places = true;
  frame_.position = 0;
  frame_.packet_bytes = packets.size;
  frame_.coverage.clear();
  frame_.agreed.assign(packets.kept + rules_.kept_fields, packets.kept + rules_.carried_fields());
  fields_.clear();
}

// The packets after a loss have a known position only if the lost ones had the usual size, and
// cannot have held a marker.
void DelimitedAssembler::bridge_loss(std::uint64_t packets) {
  if (packets == 0) return;
  frame_.has_loss = true;
  const std::uint64_t end = frame_.position + packets * frame_.packet_bytes;
  frame_.places &= rules_.starts_frame && !tests(Boundary::Test::equals) &&
                   frame_.packet_bytes != 0 && end <= rules_.frame_bytes;
  if (frame_.places) frame_.position = static_cast<std::uint32_t>(end);
}

bool DelimitedAssembler::follow(const std::uint64_t* fields) {
  if (rules_.starts_frame) turn_.add(previous_.emplace(fields[rules_.starts_frame->field]));
  return meets(rules_.ends_frame, fields);
}

bool DelimitedAssembler::agrees(const std::uint64_t* fields) const {
  return std::ranges::equal(frame_.agreed,
                            std::span(fields + rules_.kept_fields, frame_.agreed.size()));
}

void DelimitedAssembler::place(Fragment packets, Lifetime lifetime) {
  fields_.add(rules_, packets, frame_.position);
  if (!frame_.places) return;
  if (packets.size != frame_.packet_bytes) frame_.packet_bytes = 0;
  if (packets.size == 0) return;
  packets.position = frame_.position;
  frame_.position += packets.total_bytes();
  frame_.coverage.add(packets.position, frame_.position);
  sink_.place(frame_.slot, packets, lifetime);
}

void DelimitedAssembler::spoil(bool& warned, const std::string& why) {
  frame_.places = false;
  explain(next_id_, warned, why);
}

void DelimitedAssembler::explain(std::uint64_t id, bool& warned, const std::string& why) {
  if (!std::exchange(warned, true))
    sink_.warn(fmt::format("frame {} is not complete, because it {}", id, why));
}

void DelimitedAssembler::note_doubt() {
  frame_.places = false;
  ++lost_;
}

void DelimitedAssembler::note_silence() {
  if (is_open_) close(tests(Boundary::Test::falls) && turn_.ends_turn());
  hand_over_closed();
}

void DelimitedAssembler::note_restart() {
  note_silence();
  ++counters_.restarts;
  next_id_ = lost_ = 0;
  after_end_ = run_has_begun_ = false;
  previous_.reset();
  turn_ = {};
}

void DelimitedAssembler::close(bool end_is_known) {
  hand_over_closed();
  is_open_ = false;
  const bool full =
      frame_.places && frame_.coverage.bytes() == rules_.frame_bytes && !warned_.too_long;
  const bool turns = tests(Boundary::Test::falls);
  const bool has_start = full || frame_.start_is_known || (turns && turn_.begins_turn());
  const bool has_end = full || (end_is_known && frame_.places);
  const bool complete = has_start && has_end && !frame_.has_loss;
  turn_.end_frame();

  // Without its start, a frame's bytes are not where they belong. Those of a turn are still of use,
  // since each packet has its own angle.
  const bool in_place = has_start || turns;
  const std::uint32_t length = has_end && in_place ? frame_.position : rules_.frame_bytes;
  if (!in_place) fields_.forget_position();
  FrameInfo info{next_id_++,
                 first_restarts_ + static_cast<std::uint32_t>(counters_.restarts),
                 frame_.received,
                 length,
                 {},
                 {},
                 fields_.take(rules_, length)};
  if (!complete) {
    counters_.fullest_incomplete = std::max(counters_.fullest_incomplete, frame_.coverage.bytes());
    if (!in_place) frame_.coverage.clear();
    info.missing = frame_.coverage.holes(length, rules_.element_bytes);
    if (info.missing.empty()) info.missing.push_back({has_start ? length : 0, 0});
  }
  closed_ = {frame_.slot, std::move(info)};
  if (!only_angle_shows_order() || after_end_) hand_over_closed();
}

void DelimitedAssembler::hand_over_closed() {
  if (!closed_) return;
  auto [slot, info] = std::move(*closed_);
  closed_.reset();
  if (info.missing.empty()) turn_.confirm_turn();
  FrameCounts& counts = counters_.frames;
  ++(info.missing.empty() ? counts.complete : counts.incomplete);
  if (info.missing.empty() || rules_.incomplete == Incomplete::deliver)
    return sink_.deliver(slot, std::move(info), counts.lost());
  ++counts.discarded;
  sink_.discard(slot);
}

}  // namespace headrace
