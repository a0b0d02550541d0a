#include "tools/cli/received_files.hpp"

#include <algorithm>
#include <utility>

#include "core/log.hpp"
#include "core/names.hpp"
#include "record/npy/sidecar.hpp"
#include "tools/cli/support.hpp"
#include "transport/wire/meta.hpp"

namespace headrace::cli {
namespace {

/// Whether --metadata names the very file that --save writes beside its array, with the same lines.
bool metadata_is_sidecar(const RecvArguments& arguments) {
  namespace fs = std::filesystem;
  const auto resolved = [](const fs::path& path) {
    std::error_code ignored;
    return fs::weakly_canonical(fs::absolute(path, ignored), ignored);
  };
  return lower_case(arguments.save.file).ends_with(".npy") &&
         resolved(arguments.metadata) == resolved(Sidecar::path_for(arguments.save.file));
}

}  // namespace

ReceivedFiles::ReceivedFiles(const RecvArguments& arguments, MemoryKind memory)
    : save_(checked(arguments.save)), memory_(memory) {
  if (!arguments.metadata.empty() && !metadata_is_sidecar(arguments))
    metadata_.emplace(arguments.metadata, arguments.save.force);
}

ReceivedFiles::Relay& ReceivedFiles::relay_at(std::size_t index) {
  if (index >= relays_.size()) relays_.resize(index + 1);
  return relays_[index];
}

void ReceivedFiles::expect(const StreamInfo& stream) {
  if (save_ && !file_) file_ = Recording::create(*save_, stream);
}

void ReceivedFiles::append(const Batch& taken, std::size_t count) {
  if (!file_ && !metadata_) return;
  const Batch::State& batch = Batch::State::of(taken);
  const ConnectionState& connection = *batch.connection;
  Relay& relay = relay_at(connection.relay);
  std::vector<std::uint64_t> gaps = gaps_before_each(taken);
  gaps.resize(count);
  const bool is_new_connection = file_ && relay.fitting.lock() != batch.connection;
  if (is_new_connection && count > 0) follow_values(taken.stream(), connection.relay, gaps.front());
  for (std::uint64_t& gap : gaps) {
    const std::uint64_t before = std::exchange(relay.gaps, gap);
    gap -= std::min(gap, before);
  }
  const RecordedBatch recorded{taken.stream(), taken.frames().first(count), gaps,
                               meta_of_frames(batch.meta, 0, count), connection.relay};
  if (file_) {
    if (is_new_connection) fit_file_to({taken.stream(), connection.origin}, connection.relay);
    relay.fitting = batch.connection;
    if (!file_->can_hold(taken.stream())) {
      fail(
          "frames of another shape, type or invalid value, or with other fields, have come, "
          "which one file cannot hold");
    }
    file_->append(batch.data.get(), recorded, memory_);
  }
  if (metadata_) metadata_->append(recorded, connection.origin);
}

void ReceivedFiles::note(const RelayEvent::State& heard, std::size_t relay) {
  if (!file_) return;
  if (heard.event.kind != StreamEvent::Kind::change)
    follow_values(*heard.stream, relay, heard.event.lost_before);
  if (!has_events_) fit_file_to({*heard.stream, heard.origin}, relay);
  has_events_ = true;
  write_event(heard.event, relay);
}

void ReceivedFiles::end(const std::vector<RelayReport>& reports) {
  if (!file_) return;
  std::vector<std::uint64_t> gaps(reports.size());
  for (std::size_t relay = 0; relay < gaps.size(); ++relay)
    gaps[relay] = reports[relay].gaps - std::min(reports[relay].gaps, relay_at(relay).gaps);
  file_->end(gaps);
}

void ReceivedFiles::write_event(const StreamEvent& event, std::size_t relay) {
  file_->note(event, relay);
  if (event.kind != StreamEvent::Kind::change) return;
  relay_at(relay).values = event.stages;
  relay_at(relay).has_changed = true;
}

/// A relay that replaces another may have other values, and announces no change. The file needs
/// one, or it would give the old values for the new frames.
void ReceivedFiles::follow_values(const StreamInfo& stream, std::size_t relay,
                                  std::uint64_t lost_before) {
  const auto known = std::exchange(relay_at(relay).values, stream.stages);
  if (!known || *known == stream.stages || !file_->can_hold(stream)) return;
  StreamEvent change{.kind = StreamEvent::Kind::change, .stages = stream.stages};
  change.lost_before = lost_before;
  write_event(change, relay);
}

/// Only a batch or an event gives the stream's origin, and a publisher may name its fields as
/// late as that. So the first of them decides what the file holds.
void ReceivedFiles::fit_file_to(RecordedStream stream, std::size_t relay) {
  const RecordedStream& held = file_->described();
  // The file has the later values as events.
  if (relay_at(relay).has_changed && file_->can_hold(stream.info))
    stream.info.stages = held.info.stages;
  if (stream.info == held.info && stream.json() == held.json()) return;
  if (file_->stored_frames() == 0 && !(has_events_ && file_->can_hold(stream.info))) {
    file_ = Recording::recreate(std::move(file_), stream);
  } else if (file_->can_hold(stream.info)) {
    log::warn("relay {} describes its stream differently, and {} keeps only the first description",
              relay, file_->path().string());
  }
}

}  // namespace headrace::cli
