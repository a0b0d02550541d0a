#include "record/hdf5/hdf5_file.hpp"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>
#include <nlohmann/json.hpp>
#include <random>

#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/invalid_value.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "record/hdf5/data_files.hpp"
#include "record/hdf5/frame_records.hpp"
#include "record/hdf5/hdf5_type.hpp"
#include "record/hdf5/nxmx.hpp"

namespace headrace {
namespace {

void name_invalid_value(hid_t dataset, DType stored) {
  with_type(component_of(stored), [&]<typename T>(T part) {
    encode(kNan, true, part);
    const std::array parts{part, part};  // A complex number has two.
    set_attribute(dataset, "invalid_value", hdf5_type(stored), space_of(), parts.data());
  });
}

/// Sparse frames, as the rows of a CSR matrix.
struct CsrColumns {
  CsrColumns(hid_t group, const StreamInfo& stream)
      : indptr(group, "indptr", hdf5_type(DType::int64)),
        indices(group, "indices", hdf5_type(DType::uint32), kMiB),
        values(group, "data", hdf5_type(stored_type_of(stream.dtype)), kMiB) {
    indptr.append(std::vector<std::int64_t>{0});
    set_attribute(group, "frame_shape", H5T_STD_U64LE, space_of({stream.shape.size()}),
                  stream.shape.data());
  }

  Column indptr, indices, values;
};

/// The open objects of a file. Hdf5Driver commits the length of the oldest dataset last, so the one
/// whose length gives the number of frames must be created first.
struct NexusTree {
  NexusTree(Hdf5Driver& driver, bool sparse)
      : file(driver.create_file()),
        entry(nexus_group(file, "entry", "NXentry")),
        signal(nexus_group(entry, "data", sparse ? "NXcollection" : "NXdata")) {}

  Hdf5Handle file, entry, signal;
  /// Exactly one of these three holds the values.
  std::unique_ptr<CsrColumns> csr;
  std::unique_ptr<FrameChunks> chunks;
  std::unique_ptr<DataFiles> data_files;
  std::unique_ptr<FrameRecords> records;
  std::unique_ptr<NxmxEntry> nxmx;
};

class Hdf5File final : public Recording {
 public:
  Hdf5File(const SaveOptions& options, const RecordedStream& described)
      : Recording(options, described, true),
        options_(options.record),
        described_stream_(stream()),
        metadata_{.of_relay = options_.metadata, .of_file = options.acquisition.metadata},
        experiment_(options_.nxmx ? Experiment::of(metadata_, stream()) : Experiment()) {
    if (!options_.writers) options_.writers = std::make_shared<PayloadWriters>(1);
    if (options.overwrite && options_.frames_per_file > 0) {
      for (const std::filesystem::path& old : DataFiles::existing(path())) {
        if (unlink(old.c_str()) != 0) reject("cannot remove {}: {}", old.string(), errno_text());
      }
    }
    commit([&] { create_tree(); });
  }
  ~Hdf5File() override { close(); }

  [[nodiscard]] bool can_hold(const StreamInfo& other) const override {
    // The file has one `invalid_value`. NaN is invalid in any stream, but an integer's mark is not.
    const bool same_mark =
        !is_integer(other.dtype) || other.marks_invalid == stream().marks_invalid;
    return has_frames_of(other) && same_mark && other.sparse == stream().sparse &&
           other.fields == stream().fields && (is_compressed(other) || !is_compressed(stream()));
  }

 private:
  void close() {
    const Hdf5Lock lock;
    driver_.abandon();
    tree_.reset();
  }

  /// Runs work that changes the file. If it fails, the file stays as its last commit left it.
  template <typename Work>
  void closing_on_failure(const Work& work) try {
    work();
  } catch (const Error& error) {
    if (tree_ && tree_->data_files) settle_data_files();
    close();
    fail_to_write(error.what());
  }

  template <typename Change>
  void commit(const Change& change) {
    closing_on_failure([&] {
      const Hdf5Lock lock;
      changing_ = true;
      change();
      driver_.commit_file(tree_->file);
      changing_ = false;
    });
  }

  /// A file that was in a data file's way must not pass for a part of this recording.
  void settle_data_files() try {
    const Hdf5Lock lock;
    count_stored(tree_->data_files->committed() - stored_frames());
    if (changing_) return;
    tree_->data_files->close();
    driver_.commit_file(tree_->file);
  } catch (const Error& error) {
    log::debug("{} keeps the length of its data files: {}", path().string(), error.what());
  }

  void create_tree() {
    tree_ = std::make_unique<NexusTree>(driver_, stream().sparse);
    NexusTree& tree = *tree_;
    if (stream().sparse) {
      tree.csr = std::make_unique<CsrColumns>(tree.signal, stream());
      describe_values(tree.csr->values.id());
    } else {
      set_attribute(tree.entry, "default", "data");
      set_attribute(tree.signal, "signal", "data");
      if (options_.frames_per_file > 0) {
        create_data_files();
      } else {
        tree.chunks = std::make_unique<FrameChunks>(driver_, tree.signal, stream(), UINT64_MAX);
        describe_values(tree.chunks->id());
      }
    }
    tree.records = std::make_unique<FrameRecords>(tree.entry, stored());
    set_attribute(tree.file, "creator", "Headrace");
    set_attribute(tree.file, "default", "entry");
    set_attribute(tree.entry, "stages", json_text(stages_json(stream().stages)));
    set_attribute(tree.entry, "metadata", stored().metadata);
    if (!options_.nxmx) return;
    tree.nxmx =
        std::make_unique<NxmxEntry>(tree.entry, stored().origin.value_or(StreamOrigin()).id_step);
    describe_experiment();
  }

  void create_data_files() {
    std::random_device random;
    const std::string token = fmt::format("{:08x}{:08x}", random(), random());
    set_attribute(tree_->file, "recording", token);
    set_attribute(tree_->file, "frames_per_file", H5T_STD_U64LE, space_of(),
                  &options_.frames_per_file);
    tree_->data_files = std::make_unique<DataFiles>(
        DataFiles::Master{output(), tree_->signal, [this](hid_t data) { describe_values(data); }},
        stream(), options_.frames_per_file, token);
  }

  void describe_values(hid_t dataset) const {
    if (has_invalid_value(stream())) name_invalid_value(dataset, stored_type());
    if (!experiment_.units.empty()) set_attribute(dataset, "units", experiment_.units);
    if (const std::size_t axes = stream().shape.size(); !stream().sparse && axes > 0 && axes < 3)
      set_attribute(dataset, "interpretation", axes == 1 ? "spectrum" : "image");
  }

  void describe_experiment() {
    const auto mask = options_.masks ? options_.masks->of(described_stream_.stages)
                                     : std::make_shared<PixelMask>();
    tree_->nxmx->describe(experiment_, described_stream_, *mask);
  }

  void write_batches(std::span<const BatchToRecord> batches, MemoryKind memory) override {
    const bool unchanged = std::ranges::all_of(batches, [&](const BatchToRecord& one) {
      return is_compressed(one.batch.stream) == is_compressed(stream());
    });
    if (!unchanged || stream().sparse || stream().dtype != stored_type())
      return Recording::write_batches(batches, memory);
    if (tree_->data_files || options_.writers->size() > 1) return write_dense(batches, memory);
    // One writer gains little from larger commits, and a kill then loses less.
    while (!batches.empty()) {
      std::size_t count = 0;
      for (std::uint64_t bytes = 0; count < batches.size() && bytes < kMiB; ++count)
        bytes += FrameSpan(batches[count].batch.frames).bytes();
      write_dense(batches.first(count), memory);
      batches = batches.subspan(count);
    }
  }

  void write(const std::byte* data, const RecordedBatch& batch) override {
    if (stream().sparse) return write_sparse({data, batch});
    const BatchToRecord widened{as_stored({data, FrameSpan(batch.frames).bytes()}).data(), batch};
    write_dense({&widened, 1}, MemoryKind::host);
  }

  /// Each round fills as many data files as may be open. The frames' records are all written in the
  /// first, since they may run ahead of the frames, but never behind.
  void write_dense(std::span<const BatchToRecord> batches, MemoryKind memory) {
    Unplaced rest{nullptr, {}, batches};
    closing_on_failure([&] {
      for (bool first = true; !rest.frames.empty() || !rest.batches.empty(); first = false) {
        const std::vector<PayloadCopy> copies = place(rest);
        const int error = options_.writers->write(copies, memory, [&] {
          const Hdf5Lock lock;
          changing_ = true;
          if (first) append_records(batches);
          tree_->chunks ? tree_->chunks->index() : tree_->data_files->index();
        });
        if (error != 0) throw Hdf5Failure(errno_text(error));
        const Hdf5Lock lock;
        driver_.commit_file(tree_->file);
        changing_ = false;
        if (tree_->data_files) tree_->data_files->commit();
        count_stored((tree_->chunks ? tree_->chunks->frames() : tree_->data_files->committed()) -
                     stored_frames());
      }
    });
  }

  /// What is left of one batch, and the batches after it.
  struct Unplaced {
    const std::byte* data;
    std::span<const FrameInfo> frames;
    std::span<const BatchToRecord> batches;
  };

  std::vector<PayloadCopy> place(Unplaced& rest) {
    const Hdf5Lock lock;
    std::vector<PayloadCopy> copies;
    DataFiles* const files = tree_->data_files.get();
    while ((!rest.frames.empty() || !rest.batches.empty()) && !(files && files->crowded())) {
      if (rest.frames.empty()) {
        const BatchToRecord& next = rest.batches.front();
        rest = {next.data, next.batch.frames, rest.batches.subspan(1)};
      } else if (files != nullptr) {
        rest.data = files->place(rest.data, rest.frames, copies);
      } else {
        tree_->chunks->place(rest.data, std::exchange(rest.frames, {}), copies);
      }
    }
    files != nullptr ? files->extend() : driver_.extend();
    return copies;
  }

  void append_records(std::span<const BatchToRecord> batches) {
    tree_->records->append(batches);
    if (tree_->nxmx) tree_->nxmx->append(batches);
  }

  void write_sparse(const BatchToRecord& one) {
    CsrColumns& csr = *tree_->csr;
    const std::byte* data = one.data;
    std::vector<std::byte> indices;
    std::vector<std::byte> values;
    std::vector<std::uint64_t> ends;
    const auto gather = [&](std::vector<std::byte>& all, const Part& part) {
      all.insert(all.end(), data + part.offset, data + part.offset + part.type.size_bytes());
    };
    for (const FrameInfo& frame : one.batch.frames) {
      gather(indices, frame.parts.front());
      gather(values, frame.parts.back());
      ends.push_back(csr.indices.rows() + indices.size() / sizeof(std::uint32_t));
      data += frame.size;
    }
    commit([&] {
      csr.indices.append(indices);
      csr.values.append(as_stored(values));
      csr.indptr.append(ends);
      append_records({&one, 1});
    });
    count_stored(ends.size());
  }

  void write_end(std::span<const std::uint64_t> gaps) override {
    commit([&] { tree_->records->append_last_gaps(gaps); });
  }

  void write_event(const StreamEvent& event, std::size_t relay) override {
    const bool news = options_.nxmx && stored_frames() == 0 && learn_from(event);
    commit([&] {
      tree_->records->append({stored_frames(), relay, event});
      if (news) describe_experiment();
    });
  }

  /// NXmx describes the first frame, whose values may come after the file was begun.
  bool learn_from(const StreamEvent& event) try {
    StreamInfo next_stream = described_stream_;
    Experiment::Metadata next_metadata = metadata_;
    if (event.kind == StreamEvent::Kind::change) next_stream.stages = event.stages;
    // A file's own acquisition starts with what the file was begun with, unless a series fills it.
    if (event.kind == StreamEvent::Kind::start && event.acquisition.metadata != metadata_.of_file)
      next_metadata.of_event = event.acquisition.metadata;
    if (next_stream == described_stream_ && next_metadata == metadata_) return false;
    experiment_ = Experiment::of(next_metadata, next_stream);
    described_stream_ = std::move(next_stream);
    metadata_ = std::move(next_metadata);
    return true;
  } catch (const InputError& error) {
    log::warn("{} does not describe acquisition {}: {}", path().string(), event.acquisition.id,
              error.what());
    return false;
  }

  void finish() override {
    if (!tree_->data_files && !tree_->nxmx) return;
    commit([&] {
      if (tree_->data_files) tree_->data_files->close();
      if (tree_->nxmx) tree_->nxmx->finish();
    });
  }

  RecordOptions options_;
  /// The stages and the metadata that `experiment_` comes from.
  StreamInfo described_stream_;
  Experiment::Metadata metadata_;
  Experiment experiment_;
  /// Whether the library holds half of a change, which must never be committed.
  bool changing_ = false;
  Hdf5Driver driver_{file()};
  std::unique_ptr<NexusTree> tree_;
};

}  // namespace

void check_hdf5_file(const SaveOptions& options) {
  if (options.record.frames_per_file == 0) return;
  const std::size_t longest = NAME_MAX - std::string_view("_data_000001").size();
  if (options.path.filename().string().size() > longest)
    reject("with record.frames_per_file, a file's name may have {} bytes at most", longest);
  if (options.overwrite) return;
  if (const auto old = DataFiles::existing(options.path); !old.empty()) {
    throw FileExists(fmt::format("{} exists, where the frames of {} go; choose another name{}",
                                 old.front().string(), options.path.string(),
                                 options.acquisition.file.empty() ? ", or add --force" : ""));
  }
}

std::unique_ptr<Recording> create_hdf5_file(const SaveOptions& options,
                                            const RecordedStream& stream) {
  return std::make_unique<Hdf5File>(options, stream);
}

}  // namespace headrace
