#include "engine/lane.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

constexpr std::size_t kFragmentsQueued = 1U << 17U;
constexpr std::size_t kFragmentsPerParse = 2 * Burst::kMaxDatagrams;

}  // namespace

Lane::Lane(std::unique_ptr<Feed> feed, Parser parser, std::uint16_t index, Doorbell& engine)
    : feed_(std::move(feed)),
      parser_(std::move(parser)),
      index_(index),
      engine_(engine),
      // A coalesced fragment may have a set of fields for each of its datagrams.
      max_per_burst_(kFragmentsPerParse + Burst::kMaxDatagrams + parser_.layout().max_fragments()),
      fragments_(kFragmentsQueued),
      kept_(fragments_.capacity() * parser_.layout().carried_fields().size()) {}

void Lane::finish() {
  share_counters();
  finished_ = true;
  engine_.notify();
}

bool Lane::has_room() {
  return bursts_.room() > 0 && fragments_.room() >= max_per_burst_ &&
         kept_.room() >= max_per_burst_ * parser_.layout().carried_fields().size() &&
         (has_unparsed() || feed_->has_room());
}

bool Lane::under_pressure() const {
  const auto nearly_full = [](std::size_t used, std::size_t capacity) {
    return used > capacity / 2;
  };
  return feed_->pace() == Feed::Pace::live &&
         (feed_->nearly_full() || nearly_full(fragments_.size(), fragments_.capacity()) ||
          nearly_full(kept_.size(), kept_.capacity()) ||
          nearly_full(bursts_.size(), bursts_.capacity()));
}

bool Lane::take_turn() {
  if (has_room()) {
    read();
  } else if (feed_has_more_ && feed_->pace() == Feed::Pace::live &&
             now() - had_room_ > kShedAfter) {
    shed();
  } else {
    if (sharing_.due()) share_counters();
    return false;
  }
  if (sharing_.due()) share_counters();
  if (!feed_has_more_ && !has_unparsed()) finish();
  return true;
}

void Lane::begin_burst() {
  burst_.datagrams.clear();
  burst_.drained.reset();
  unparsed_ = 0;
}

void Lane::read() {
  if (!has_unparsed()) {
    begin_burst();
    feed_has_more_ = feed_->read(burst_);
    counters_.packets.received += burst_.datagrams.size();
    burst_mark_ = feed_->ring().head();
  }
  had_room_ = now();
  for (; runs_begun_ < runs_wanted_; ++runs_begun_) parser_.begin_run();
  parse();
  counters_.packets += std::exchange(burst_.dropped, {});
  shared_packets_.set(counters_.packets);
  const bool whole = !has_unparsed();
  const ParsedBurst parsed{parsed_.size(), whole ? burst_mark_ : queued_mark_,
                           whole ? burst_.drained : std::nullopt};
  const bool brought_packets = !parsed_.empty() || parsed.ring_offset != queued_mark_;
  if (brought_packets || (parsed.drained && idle_updates_.due(had_room_))) {
    queued_mark_ = parsed.ring_offset;
    kept_.push(parsed_kept_);
    fragments_.push(parsed_);
    bursts_.push({&parsed, 1});
    engine_.notify();
  }
}

// What is left of a burst stays, because its part of the ring has to be freed in order.
void Lane::shed() {
  Burst shed;
  feed_has_more_ = feed_->shed(shed);
  counters_.packets += shed.dropped;
}

void Lane::parse() {
  const TraceRange range("parse");
  const bool mixed = feed_->pace() == Feed::Pace::recorded;
  parsed_.clear();
  parsed_kept_.clear();
  const std::span datagrams(burst_.datagrams);
  bool last_was_whole = false;
  std::size_t i = unparsed_;
  for (; i < datagrams.size() && parsed_.size() < kFragmentsPerParse; ++i) {
    prefetch_header_after(&datagrams[i], datagrams.data() + datagrams.size());
    const std::size_t first = parsed_.size();
    // A capture's packets are not coalesced, because each one's timestamp moves the clock.
    const ParseResult result = parser_.parse(datagrams[i], parsed_, !mixed);
    if (result != ParseResult::fragment) count_rejected(result);
    const bool whole = !mixed && result == ParseResult::fragment && parsed_.size() == first + 1 &&
                       !parser_.has_records();
    if (std::exchange(last_was_whole, whole) && whole && agrees_with_last() &&
        parser_.join(parsed_[first - 1], parsed_[first])) {
      parsed_.pop_back();
      if (parser_.layout().carries_every_packet_of(parsed_.back())) parser_.carry(1, parsed_kept_);
    } else {
      const bool counts = mixed && result == ParseResult::fragment;
      const std::uint16_t port = counts ? count_for_port(datagrams[i].flow.port) : index_;
      for (Fragment& fragment : std::span(parsed_).subspan(first)) fragment.port = port;
      parser_.carry(parsed_.size() - first, parsed_kept_);
    }
    if (whole) i += parser_.extend(datagrams.subspan(i), parsed_.back(), parsed_kept_);
  }
  unparsed_ = i;
}

bool Lane::agrees_with_last() const {
  const std::vector<std::size_t>& agreed = parser_.layout().spec().agree;
  return std::ranges::equal(agreed, std::span(parsed_kept_).last(agreed.size()), {},
                            [&](std::size_t field) { return parser_.values()[field]; });
}

void Lane::count_rejected(ParseResult result) {
  const bool filtered = result == ParseResult::filtered || result == ParseResult::no_frame;
  ++(filtered ? counters_.packets.filtered : counters_.packets.malformed);
  if (std::ranges::find(warned_, result) != warned_.end()) return;
  warned_.push_back(result);
  const std::string why = parser_.explain(result);
  (filtered ? counters_.first_filtered : counters_.first_malformed) = why;
  if (!filtered) log::warn("on {}, {}. Such packets count as malformed", feed_->name(), why);
}

std::uint16_t Lane::count_for_port(std::uint16_t port) {
  auto& ports = counters_.ports;
  auto known = std::ranges::find(ports, port, [](const auto& entry) { return entry.first; });
  if (known == ports.end()) {
    // Any ports beyond the limit share its last index.
    if (ports.size() < kMaxPorts) ports.emplace_back(port, 0);
    known = ports.end() - 1;
  }
  ++known->second;
  return static_cast<std::uint16_t>(known - ports.begin());
}

void Lane::share_counters() {
  counters_.feed_silence_hint = feed_->silence_hint();
  shared_counters_.set(counters_);
}

}  // namespace headrace
