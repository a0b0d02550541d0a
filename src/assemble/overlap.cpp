// The assembler's path for packets whose bytes another packet has supplied already. Such a packet
// may be a duplicate, a copy from a redundant path, a rival sender's, or a restarted sender's.
// docs/design/restart-detection.md explains how they are told apart.
#include <algorithm>

#include "assemble/assembler.hpp"

namespace headrace {

void Assembler::note_sender(const Port& port, const Fragment& fragment) {
  SenderTable::Sender& sender = senders_[senders_.index_of(fragment)];
  const bool silent = port.clock >= sender.last_heard + rules_.timeout;
  if (silent) sender.active = sender.behind = false;
  if (silent || rules_.numbering.distance(sender.latest_id, fragment.id) < 0)
    sender.interrupted = fragment.time;
  sender.latest_id = fragment.id;
  sender.last_heard = fragment.time;
}

void Assembler::move_sender(SenderIndex index, RunPosition where, const Fragment& fragment,
                            bool behind) {
  SenderTable::Sender& sender = senders_[index];
  if (sender.furthest > where.key()) return;
  sender.behind = behind;
  if (!sender.furthest || sender.furthest->run < where.run->number()) sender.left_behind = false;
  sender.active = true;
  sender.furthest = where.key();
  sender.furthest_id = fragment.id;
  sender.latest_position = fragment.last_sent_position();
}

// Senders reach a restart at different moments, and one of several may restart alone. A sender
// stays in its run for as long as its ids rise, unless it has paused or gone back near the restart.
SenderRun* Assembler::run_still_sent(const Port& port, const Fragment& fragment) {
  const SenderIndex index = senders_.index_of(fragment);
  const SenderTable::Sender& sender = senders_[index];
  if (!sender.active || !sender.furthest || sender.furthest->run >= port.run ||
      sender.furthest->run < runs_.front().number()) {
    return nullptr;
  }
  SenderRun& run = runs_[sender.furthest->run - runs_.front().number()];
  const std::int64_t step = rules_.numbering.distance(sender.furthest_id, fragment.id);
  const bool goes_on = step == 0 ? fragment.sent_position() >= sender.latest_position
                                 : step > 0 && step <= run.span_of(max_lead());
  // Once the sender that restarted has stopped, this one's frames can harm nothing.
  const bool alone = port.clock >= last_placed_ + rules_.timeout;
  if (!goes_on || alone || run.epoch() != fragment.epoch) return nullptr;
  const SenderRun& next = runs_[run.number() + 1 - runs_.front().number()];
  const bool lags = !next.after_silence() && fragment.time < next.began() + rules_.timeout &&
                    senders_.shares_port(index, port.run);
  const Duration margin = std::min(rules_.timeout, (next.first_packet() - run.first_packet()) / 2);
  const bool never_restarted =
      sender.interrupted + margin < next.first_packet() &&
      rules_.numbering.distance(next.start().id, sender.furthest_id) > run.span_of(1);
  return lags || never_restarted || sender.left_behind ? &run : nullptr;
}

void Assembler::place_in_earlier_run(Port& port, SenderRun& run, const Fragment& fragment) {
  const SenderIndex index = senders_.index_of(fragment);
  senders_.warn_of_rivals(index);
  const std::uint64_t placed = port.counters.packets.placed;
  place_or_count(port, locate(port, run, fragment.id), fragment, Lifetime::burst);
  SenderTable::Sender& sender = senders_[index];
  sender.furthest_id = fragment.id;
  sender.latest_position = fragment.sent_position();
  if (fragment.time < runs_.back().began() + rules_.timeout ||
      port.counters.packets.placed > placed)
    return;
  sender.left_behind = true;
  senders_.note_misfit(index, true);
}

// Frames of the old run wait for such a sender, as they would for a port.
FrameKey Assembler::reached_by_all_senders(FrameKey passed) {
  const SenderRun& newest = runs_.back();
  if (passed.run == 0 || newest.after_silence() || clock_ >= newest.began() + rules_.timeout)
    return passed;
  for (std::size_t index = 0; index < senders_.size(); ++index) {
    const SenderTable::Sender& sender = senders_[static_cast<SenderIndex>(index)];
    if (sender.furthest && sender.furthest->run < newest.number() &&
        sender.last_heard + rules_.timeout > clock_ &&
        sender.furthest->run >= runs_.front().number()) {
      passed = std::min(passed, runs_[sender.furthest->run - runs_.front().number()].frame_at(
                                    sender.furthest->number));
    }
  }
  return passed;
}

Assembler::Overlap Assembler::examine(RunPosition where, const Fragment& fragment,
                                      FrameTable::Fit fits) {
  const SenderIndex index = senders_.index_of(fragment);
  const SenderTable::Sender& sender = senders_[index];
  Overlap overlap{index, digests_.compare(where.key(), fragment)};
  const auto& original = overlap.original;
  overlap.goes_back =
      sender.furthest > FrameKey{where.run->number(), where.index + where.run->span_of(1)};
  if (original) {
    // After a silence or a restart, different data is only to be expected, whoever sent the old.
    overlap.foreign = original->sender != index && (original->same || !overlap.goes_back) &&
                      (sender.behind || fragment.time < original->time + rules_.timeout);
  } else {
    overlap.foreign = fits == FrameTable::Fit::taken && senders_.size() > 1 &&
                      (sender.furthest < where.key() || sender.behind) &&
                      fragment.time < last_placed_ + rules_.timeout;
  }
  const FrameKey frame = where.frame();
  if (overlap.foreign) {
    digests_.sample(true);
    table_.note_overlap(frame, index);
    if (original) senders_.note_comparison(index, original->sender, original->same, fragment.time);
  }
  overlap.conflicts = original && !original->same &&
                      (overlap.foreign || fragment.time < original->time + rules_.timeout);
  // A restart goes back. If the stream runs into the bytes instead, their packet had a wrong id.
  if (overlap.conflicts && !overlap.foreign && where.index >= where.run->front().index &&
      table_.is_doubted(frame))
    table_.limit(frame, 0);
  return overlap;
}

// A sender whose own ids still rise has not restarted, though another has been there before it. A
// new sender may be the old one with a new socket, so it has to be seen beside the old one first.
bool Assembler::is_behind_another(RunPosition where, const Fragment& fragment, FrameTable::Fit fits,
                                  const Overlap& overlap) {
  const SenderTable::Sender& sender = senders_[overlap.sender];
  if (sender.furthest > where.key() ||
      where.index > where.run->front().index + where.run->span_of(1))
    return false;
  const bool in_run =
      sender.active && sender.furthest && sender.furthest->run == where.run->number();
  if (in_run && sender.behind) return overlap.foreign || !overlap.original;
  if (!overlap.foreign) {
    return in_run && sender.furthest < where.key() && fits == FrameTable::Fit::too_late &&
           senders_.size() > 1;
  }
  if (in_run || !senders_.shares_port(overlap.sender, where.run->number())) return true;
  if (!overlap.original) return false;
  const SenderTable::Sender& other = senders_[overlap.original->sender];
  return other.last_heard > sender.first_heard ||
         (overlap.original->same && !other.id.same_host(fragment.sender));
}

void Assembler::count_unplaced(Port& port, RunPosition where, const Fragment& fragment,
                               FrameTable::Fit fits, const Overlap& overlap) {
  const bool duplicate = fits == FrameTable::Fit::taken || overlap.foreign;
  (duplicate ? port.counters.packets.duplicate : port.counters.packets.late) += fragment.packets;
  const SenderTable::Sender& sender = senders_[overlap.sender];
  const bool behind = overlap.foreign || (fits == FrameTable::Fit::too_late &&
                                          senders_.size() > 1 && sender.furthest < where.key());
  if (behind) move_sender(overlap.sender, where, fragment, true);
  if (overlap.original) {
    senders_[overlap.sender].misfits = 0;
  } else {
    senders_.note_misfit(overlap.sender, false);
  }
  if (!overlap.conflicts) return;
  table_.limit(where.frame(), 0);
  if (overlap.foreign && overlap.original)
    senders_.warn_of(SenderSet().set(overlap.sender).set(overlap.original->sender));
}

void Assembler::take_digests(RunPosition where, const Fragment& fragment, SenderIndex sender,
                             bool regardless) {
  fragment.for_each_range([&](Fragment one) {
    for (; one.count > 0 && (regardless || digests_.wants(one)); one.drop_front(1))
      digests_.add(where.key(), one, sender);
  });
}

}  // namespace headrace
