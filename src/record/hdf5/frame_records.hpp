#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "record/hdf5/hdf5_objects.hpp"
#include "record/recorded_batch.hpp"
#include "record/recorded_stream.hpp"
#include "record/stored_event.hpp"

namespace headrace {

/// The datasets of a recording that say all about its frames but their values. docs/recording.md
/// has the layout. The caller holds the Hdf5Lock.
class FrameRecords {
 public:
  FrameRecords(hid_t entry, const RecordedStream& stream);

  void append(std::span<const BatchToRecord> batches);
  /// Notes how many frames each relay lost after its last one.
  void append_last_gaps(std::span<const std::uint64_t> gaps);
  void append(const StoredEvent& event);

 private:
  void append_exceptions(const RecordedBatch& batch, std::uint64_t first);
  void append_meta(const RecordedBatch& batch, std::uint64_t first);

  std::size_t element_bytes_;
  Hdf5Handle frame_group_, field_group_, stream_group_;
  Column id_, time_, restarts_, relay_, complete_;
  // These have rows only where they are needed, so they cost other streams nothing.
  Column missing_, gaps_, meta_, meta_text_, events_;
  std::vector<Column> fields_;
};

}  // namespace headrace
