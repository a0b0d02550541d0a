// The assembler's path for packets whose bytes another packet has supplied already. Such a packet
// may be a duplicate, a copy from a redundant path, a rival sender's, or a restarted sender's.
// docs/design/restart-detection.md explains how they are told apart.
#include <algorithm>

#include "assemble/assembler.hpp"

namespace headrace {

void Assembler::note_sender(const Port& port, const Fragment& fragment) {
  SenderTable::Sender& sender = senders_[senders_.index_of(fragment)];
  if (port.clock >= sender.last_heard + rules_.timeout) sender.active = sender.behind = false;
  sender.last_heard = fragment.time;
}

void Assembler::move_sender(SenderIndex index, RunPosition where, const Fragment& fragment,
                            bool behind) {
  SenderTable::Sender& sender = senders_[index];
  if (sender.furthest > where.key()) return;
  sender.behind = behind;
  sender.active = true;
  sender.furthest = where.key();
  sender.furthest_id = fragment.id;
  sender.latest_position = fragment.sent_position() + (fragment.count - 1U) * fragment.size;
}

// Senders on one port reach a restart at different moments, as ports do.
SenderRun* Assembler::run_still_sent(const Port& port, const Fragment& fragment) {
  const SenderTable::Sender& sender = senders_[senders_.index_of(fragment)];
  if (!sender.active || runs_.back().after_silence() || !sender.furthest ||
      sender.furthest->run >= port.run || sender.furthest->run < runs_.front().number() ||
      fragment.time >= runs_.back().began() + rules_.timeout) {
    return nullptr;
  }
  SenderRun& run = runs_[sender.furthest->run - runs_.front().number()];
  const std::int64_t step = rules_.numbering.distance(sender.furthest_id, fragment.id);
  const bool goes_on = step == 0 ? fragment.sent_position() >= sender.latest_position
                                 : step > 0 && step <= run.span_of(max_lead());
  return goes_on && run.epoch() == fragment.epoch &&
                 senders_.shares_port(senders_.index_of(fragment), port.run)
             ? &run
             : nullptr;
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
  if (!overlap.conflicts) return;
  table_.limit(where.frame(), 0);
  if (overlap.foreign && overlap.original)
    senders_.warn_of(SenderSet().set(overlap.sender).set(overlap.original->sender));
}

void Assembler::take_digests(RunPosition where, const Fragment& fragment, SenderIndex sender,
                             bool regardless) {
  Fragment one = fragment;
  for (; one.count > 0 && (regardless || digests_.wants(one)); one.drop_front(1))
    digests_.add(where.key(), one, sender);
}

}  // namespace headrace
