#include "record/hdf5/frame_records.hpp"

#include <algorithm>

#include "record/hdf5/hdf5_type.hpp"

namespace headrace {
namespace {

Column column_of_triples(hid_t group, const char* name) {
  return {group, name, hdf5_type(DType::uint64), Column::kChunkBytes, {3}};
}

}  // namespace

FrameRecords::FrameRecords(hid_t entry, const RecordedStream& stream)
    : element_bytes_(size_of(stream.info.dtype)),
      frame_group_(nexus_group(entry, "frames", "NXcollection")),
      field_group_(nexus_group(entry, "fields", "NXcollection")),
      stream_group_(nexus_group(entry, "stream", "NXcollection")),
      id_(frame_group_, "id", hdf5_type(DType::uint64)),
      time_(frame_group_, "time", hdf5_type(DType::int64)),
      restarts_(frame_group_, "restarts", hdf5_type(DType::uint32)),
      relay_(frame_group_, "relay", hdf5_type(DType::uint32)),
      complete_(frame_group_, "complete", hdf5_type(DType::boolean)),
      missing_(column_of_triples(frame_group_, "missing")),
      gaps_(column_of_triples(stream_group_, "gaps")),
      meta_(column_of_triples(stream_group_, "meta")),
      meta_text_(stream_group_, "meta_text", hdf5_type(DType::uint8)),
      events_(stream_group_, "events", hdf5_type(DType::uint8)) {
  for (const std::string& name : stream.info.fields)
    fields_.emplace_back(field_group_, name, hdf5_type(DType::uint64));
  set_attribute(time_.id(), "units", "ns");
  set_attribute(time_.id(), "start", "1970-01-01T00:00:00Z");
  set_attribute(stream_group_, "description", stream.json());
}

void FrameRecords::append(std::span<const BatchToRecord> batches) {
  const std::uint64_t first = id_.rows();
  std::uint64_t count = 0;
  std::vector<std::uint32_t> relays;
  for (const auto& [data, batch] : batches) {
    append_exceptions(batch, first + count);
    append_meta(batch, first + count);
    count += batch.frames.size();
    relays.resize(count, static_cast<std::uint32_t>(batch.relay));
  }
  const auto each = [&](Column& column, const auto& value_of) {
    std::vector<decltype(value_of(FrameInfo()))> values;
    values.reserve(count);
    for (const BatchToRecord& one : batches) {
      for (const FrameInfo& frame : one.batch.frames) values.push_back(value_of(frame));
    }
    column.append(values);
  };
  each(id_, [](const FrameInfo& frame) { return frame.id; });
  each(time_, [](const FrameInfo& frame) { return frame.received.time_since_epoch().count(); });
  each(restarts_, [](const FrameInfo& frame) { return frame.restarts; });
  relay_.append(relays);
  each(complete_,
       [](const FrameInfo& frame) { return static_cast<std::int8_t>(frame.complete()); });
  for (std::size_t i = 0; i < fields_.size(); ++i)
    each(fields_[i], [&](const FrameInfo& frame) { return frame.fields.at(i); });
}

void FrameRecords::append_exceptions(const RecordedBatch& batch, std::uint64_t first) {
  std::vector<std::uint64_t> missing;
  std::vector<std::uint64_t> gaps;
  for (std::size_t i = 0; i < batch.frames.size(); ++i) {
    // Ranges are counted in elements, not bytes, so that they still hold if the stored type is
    // wider.
    for (const ByteRange& range : batch.frames[i].missing) {
      missing.insert(missing.end(),
                     {first + i, range.offset / element_bytes_, range.size / element_bytes_});
    }
    if (batch.gaps[i] > 0) gaps.insert(gaps.end(), {first + i, batch.relay, batch.gaps[i]});
  }
  missing_.append(missing);
  gaps_.append(gaps);
}

void FrameRecords::append_meta(const RecordedBatch& batch, std::uint64_t first) {
  if (batch.meta.empty()) return;
  std::vector<std::uint64_t> rows;
  std::string texts;
  for (std::size_t i = 0; i < batch.frames.size(); ++i) {
    // A text that the frames share is stored once.
    if (i < batch.meta.size()) texts += batch.meta[i];
    const std::size_t size = batch.meta[std::min(i, batch.meta.size() - 1)].size();
    const std::uint64_t start = meta_text_.rows() + texts.size() - size;
    if (size > 0) rows.insert(rows.end(), {first + i, start, size});
  }
  meta_text_.append(std::as_bytes(std::span(texts)));
  meta_.append(rows);
}

void FrameRecords::append_last_gaps(std::span<const std::uint64_t> gaps) {
  std::vector<std::uint64_t> rows;
  for (std::size_t relay = 0; relay < gaps.size(); ++relay) {
    if (gaps[relay] > 0) rows.insert(rows.end(), {id_.rows(), relay, gaps[relay]});
  }
  gaps_.append(rows);
}

void FrameRecords::append(const StoredEvent& event) {
  const std::string line = event.json() + '\n';
  events_.append(std::as_bytes(std::span(line)));
}

}  // namespace headrace
