#include "record/hdf5/hdf5_file.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numeric>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/invalid_value.hpp"
#include "core/json_text.hpp"
#include "core/units.hpp"
#include "record/hdf5/hdf5_driver.hpp"
#include "record/hdf5/hdf5_type.hpp"

namespace headrace {
namespace {

constexpr std::size_t kValuesChunkBytes = 1 * kMiB;
constexpr std::size_t kMetadataChunkBytes = 32 * kKiB;

struct Hdf5Failure : Error {
  using Error::Error;
};

template <typename Result>
Result succeeded(Result result) {
  if (result < 0) throw Hdf5Failure(hdf5_cause());
  return result;
}

void set_attribute(hid_t object, const char* name, hid_t type, hid_t space, const void* value) {
  const Hdf5Handle attribute(
      succeeded(H5Acreate2(object, name, type, space, H5P_DEFAULT, H5P_DEFAULT)));
  succeeded(H5Awrite(attribute, type, value));
}

void set_attribute(hid_t object, const char* name, const char* text) {
  const Hdf5Handle type(H5Tcopy(H5T_C_S1));
  H5Tset_size(type, H5T_VARIABLE);
  H5Tset_cset(type, H5T_CSET_UTF8);
  set_attribute(object, name, type, Hdf5Handle(H5Screate(H5S_SCALAR)),
                static_cast<const void*>(&text));
}

void name_invalid_value(hid_t dataset, DType stored) {
  with_type(component_of(stored), [&]<typename T>(T part) {
    encode(kNan, true, part);
    const std::array parts{part, part};  // A complex number has two.
    set_attribute(dataset, "invalid_value", hdf5_type(stored), Hdf5Handle(H5Screate(H5S_SCALAR)),
                  parts.data());
  });
}

Hdf5Handle nexus_group(hid_t parent, const char* name, const char* nexus_class) {
  Hdf5Handle group(succeeded(H5Gcreate2(parent, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)));
  set_attribute(group, "NX_class", nexus_class);
  return group;
}

/// A dataset that grows along its first axis.
class Column {
 public:
  Column(hid_t group, const std::string& name, Hdf5Handle type,
         std::size_t chunk_bytes = kMetadataChunkBytes, const std::vector<std::uint64_t>& row = {})
      : type_(std::move(type)),
        row_bytes_(
            std::accumulate(row.begin(), row.end(), H5Tget_size(type_), std::multiplies<>())),
        lengths_(without_rows(row)),
        dataset_(create(group, name, chunk_bytes)) {}

  template <typename T>
  void append(const std::vector<T>& values) {
    append(std::as_bytes(std::span(values)));
  }
  void append(Bytes bytes) {
    if (bytes.empty()) return;
    std::vector<hsize_t> start(lengths_.size());
    std::vector<hsize_t> added = lengths_;
    start.front() = rows();
    added.front() = bytes.size() / row_bytes_;
    lengths_.front() += added.front();
    succeeded(H5Dset_extent(id(), lengths_.data()));
    const Hdf5Handle target(H5Dget_space(id()));
    H5Sselect_hyperslab(target, H5S_SELECT_SET, start.data(), nullptr, added.data(), nullptr);
    const Hdf5Handle source(H5Screate_simple(axes(), added.data(), nullptr));
    succeeded(H5Dwrite(id(), type_, source, target, H5P_DEFAULT, bytes.data()));
  }

  [[nodiscard]] std::uint64_t rows() const { return lengths_.front(); }
  [[nodiscard]] hid_t id() const { return dataset_; }

 private:
  static std::vector<hsize_t> without_rows(const std::vector<std::uint64_t>& row) {
    std::vector<hsize_t> lengths(1 + row.size());
    std::ranges::copy(row, lengths.begin() + 1);
    return lengths;
  }

  [[nodiscard]] hid_t create(hid_t group, const std::string& name, std::size_t chunk_bytes) const {
    std::vector<hsize_t> max_lengths = lengths_;
    std::vector<hsize_t> chunk = lengths_;
    max_lengths.front() = H5S_UNLIMITED;
    chunk.front() = std::max<std::size_t>(chunk_bytes / std::max<std::size_t>(row_bytes_, 1), 1);
    const Hdf5Handle storage(H5Pcreate(H5P_DATASET_CREATE));
    succeeded(H5Pset_chunk(storage, axes(), chunk.data()));
    H5Pset_fill_time(storage, H5D_FILL_TIME_NEVER);
    const Hdf5Handle space(H5Screate_simple(axes(), lengths_.data(), max_lengths.data()));
    return succeeded(
        H5Dcreate2(group, name.c_str(), type_, space, H5P_DEFAULT, storage, H5P_DEFAULT));
  }

  [[nodiscard]] int axes() const { return static_cast<int>(lengths_.size()); }

  Hdf5Handle type_;
  std::size_t row_bytes_;
  std::vector<hsize_t> lengths_;
  Hdf5Handle dataset_;
};

/// The groups and datasets of a file. Hdf5Driver commits the length of the oldest dataset last, so
/// the dataset whose length gives the number of frames must be created first.
struct NexusTree {
  NexusTree(Hdf5Driver& driver, const StreamInfo& stream, DType stored)
      : file(driver.create_file()),
        entry(nexus_group(file, "entry", "NXentry")),
        signal(nexus_group(entry, "data", stream.sparse ? "NXcollection" : "NXdata")),
        metadata(nexus_group(entry, "frames", "NXcollection")),
        field_group(nexus_group(entry, "fields", "NXcollection")),
        stream_group(nexus_group(entry, "stream", "NXcollection")),
        indptr(sparse_column(stream, "indptr", DType::int64, kMetadataChunkBytes)),
        indices(sparse_column(stream, "indices", DType::uint32, kValuesChunkBytes)),
        data(signal, "data", hdf5_type(stored), kValuesChunkBytes,
             stream.sparse ? std::vector<std::uint64_t>() : stream.shape) {
    for (const std::string& name : stream.fields)
      fields.emplace_back(field_group, name, hdf5_type(DType::uint64));
    describe(stream);
    if (has_invalid_value(stream)) name_invalid_value(data.id(), stored);
    if (indptr) indptr->append(std::vector<std::int64_t>{0});
  }

  [[nodiscard]] std::unique_ptr<Column> sparse_column(const StreamInfo& stream, const char* name,
                                                      DType dtype, std::size_t chunk_bytes) const {
    return stream.sparse ? std::make_unique<Column>(signal, name, hdf5_type(dtype), chunk_bytes)
                         : nullptr;
  }

  void describe(const StreamInfo& stream) const {
    set_attribute(file, "creator", "Headrace");
    set_attribute(file, "default", "entry");
    set_attribute(entry, "stages", json_text(stages_json(stream.stages)).c_str());
    set_attribute(time.id(), "units", "ns");
    set_attribute(time.id(), "start", "1970-01-01T00:00:00Z");
    const hsize_t axes = stream.shape.size();
    if (stream.sparse) {
      set_attribute(signal, "frame_shape", H5T_STD_U64LE,
                    Hdf5Handle(H5Screate_simple(1, &axes, nullptr)), stream.shape.data());
      return;
    }
    set_attribute(entry, "default", "data");
    set_attribute(signal, "signal", "data");
    if (axes == 1 || axes == 2)
      set_attribute(data.id(), "interpretation", axes == 1 ? "spectrum" : "image");
  }

  Hdf5Handle file, entry, signal, metadata, field_group, stream_group;
  std::unique_ptr<Column> indptr, indices;
  Column data;
  Column id{metadata, "id", hdf5_type(DType::uint64)};
  Column time{metadata, "time", hdf5_type(DType::int64)};
  Column restarts{metadata, "restarts", hdf5_type(DType::uint32)};
  Column relay{metadata, "relay", hdf5_type(DType::uint32)};
  Column complete{metadata, "complete", hdf5_type(DType::boolean)};
  Column missing{metadata, "missing", hdf5_type(DType::uint64), kMetadataChunkBytes, {3}};
  // These three have rows only for frames that need them, so they cost other streams nothing.
  Column gaps{stream_group, "gaps", hdf5_type(DType::uint64), kMetadataChunkBytes, {3}};
  Column meta{stream_group, "meta", hdf5_type(DType::uint64), kMetadataChunkBytes, {3}};
  Column meta_text{stream_group, "meta_text", hdf5_type(DType::uint8)};
  std::vector<Column> fields;
};

class Hdf5File final : public Recording {
 public:
  Hdf5File(const SaveOptions& options, const RecordedStream& described)
      : Recording(options, described) {
    commit([&] {
      tree_ = std::make_unique<NexusTree>(driver_, stream(), stored_type());
      set_attribute(tree_->stream_group, "description", described.json().c_str());
    });
  }
  ~Hdf5File() override {
    const Hdf5Lock lock;
    tree_.reset();
  }

  [[nodiscard]] bool can_hold(const StreamInfo& other) const override {
    // The file has one `invalid_value`. NaN is invalid in any stream, but an integer's mark is not.
    const bool same_mark =
        !is_integer(other.dtype) || other.marks_invalid == stream().marks_invalid;
    return has_frames_of(other) && same_mark && other.sparse == stream().sparse &&
           other.fields == stream().fields;
  }

 private:
  template <typename Change>
  void commit(const Change& change) {
    const Hdf5Lock lock;
    std::string cause;
    try {
      change();
      succeeded(H5Fflush(tree_->file, H5F_SCOPE_LOCAL));
    } catch (const Hdf5Failure& failure) {
      cause = std::string("HDF5 says: ") + failure.what();
    }
    if (driver_.error() != 0) cause = errno_text(driver_.error());
    if (cause.empty()) return;
    driver_.abandon();
    tree_.reset();
    fail_to_write(cause);
  }

  void write(const std::byte* data, const RecordedBatch& batch) override {
    const std::span<const FrameInfo> frames = batch.frames;
    commit([&] {
      if (stream().sparse) {
        write_sparse(data, frames);
      } else {
        tree_->data.append(as_stored({data, FrameSpan(frames).bytes()}));
      }
      write_metadata(frames, static_cast<std::uint32_t>(batch.relay));
      write_gaps(batch);
      write_meta(batch);
    });
    count_stored(frames.size());
  }

  void write_end(std::span<const std::uint64_t> gaps) override {
    std::vector<std::uint64_t> rows;
    for (std::size_t relay = 0; relay < gaps.size(); ++relay) {
      if (gaps[relay] > 0) rows.insert(rows.end(), {stored_frames(), relay, gaps[relay]});
    }
    commit([&] { tree_->gaps.append(rows); });
  }

  void write_gaps(const RecordedBatch& batch) {
    std::vector<std::uint64_t> rows;
    for (std::size_t i = 0; i < batch.gaps.size(); ++i) {
      if (batch.gaps[i] > 0)
        rows.insert(rows.end(), {stored_frames() + i, batch.relay, batch.gaps[i]});
    }
    tree_->gaps.append(rows);
  }

  void write_meta(const RecordedBatch& batch) {
    if (batch.meta.empty()) return;
    std::vector<std::uint64_t> rows;
    std::string texts;
    for (std::size_t i = 0; i < batch.frames.size(); ++i) {
      // A text that the frames share is stored once.
      if (i < batch.meta.size()) texts += batch.meta[i];
      const std::size_t size = batch.meta[std::min(i, batch.meta.size() - 1)].size();
      const std::uint64_t start = tree_->meta_text.rows() + texts.size() - size;
      if (size > 0) rows.insert(rows.end(), {stored_frames() + i, start, size});
    }
    tree_->meta_text.append(std::as_bytes(std::span(texts)));
    tree_->meta.append(rows);
  }

  void write_sparse(const std::byte* data, std::span<const FrameInfo> frames) {
    std::vector<std::byte> indices;
    std::vector<std::byte> values;
    std::vector<std::uint64_t> ends;
    const auto gather = [&](std::vector<std::byte>& all, const Part& part) {
      all.insert(all.end(), data + part.offset, data + part.offset + part.type.size_bytes());
    };
    for (const FrameInfo& frame : frames) {
      gather(indices, frame.parts.front());
      gather(values, frame.parts.back());
      ends.push_back(tree_->indices->rows() + indices.size() / sizeof(std::uint32_t));
      data += frame.size;
    }
    tree_->indices->append(indices);
    tree_->data.append(as_stored(values));
    tree_->indptr->append(ends);
  }

  void write_metadata(std::span<const FrameInfo> frames, std::uint32_t relay) {
    const auto each = [&](Column& column, const auto& value_of) {
      std::vector<decltype(value_of(frames.front()))> values;
      values.reserve(frames.size());
      for (const FrameInfo& frame : frames) values.push_back(value_of(frame));
      column.append(values);
    };
    each(tree_->id, [](const FrameInfo& frame) { return frame.id; });
    each(tree_->time,
         [](const FrameInfo& frame) { return frame.received.time_since_epoch().count(); });
    each(tree_->restarts, [](const FrameInfo& frame) { return frame.restarts; });
    each(tree_->relay, [&](const FrameInfo&) { return relay; });
    each(tree_->complete,
         [](const FrameInfo& frame) { return static_cast<std::int8_t>(frame.complete()); });
    for (std::size_t i = 0; i < tree_->fields.size(); ++i)
      each(tree_->fields[i], [&](const FrameInfo& frame) { return frame.fields.at(i); });
    // Ranges are counted in elements, not bytes, so that they still hold if the stored type is
    // wider.
    const std::size_t width = size_of(stream().dtype);
    std::vector<std::uint64_t> missing;
    for (std::size_t i = 0; i < frames.size(); ++i) {
      for (const ByteRange& range : frames[i].missing)
        missing.insert(missing.end(),
                       {stored_frames() + i, range.offset / width, range.size / width});
    }
    tree_->missing.append(missing);
  }

  Hdf5Driver driver_{file()};
  std::unique_ptr<NexusTree> tree_;
};

}  // namespace

void require_hdf5(const SaveOptions&) {}

std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options,
                                            const RecordedStream& stream) {
  return std::make_unique<Hdf5File>(options, stream);
}

}  // namespace headrace
