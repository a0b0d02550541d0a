#include <nlohmann/json.hpp>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/frame_limits.hpp"
#include "record/hdf5/hdf5_contents.hpp"
#include "record/hdf5/hdf5_file.hpp"
#include "record/hdf5/hdf5_frames.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

/// The lines of `stream/events`.
class EventLines {
 public:
  explicit EventLines(hid_t file) : text_(file, "/entry/stream/events", {DType::uint8, {}}) {}

  /// Returns the events that lie just before that frame. Frames must be asked for in order.
  std::vector<StoredEvent> before(std::uint64_t frame) {
    std::vector<StoredEvent> events;
    while ((ahead_ || read_line()) && ahead_->index <= frame)
      events.push_back(std::move(*std::exchange(ahead_, nullptr)));
    return events;
  }
  void rewind() {
    ahead_.reset();
    next_ = 0;
  }

 private:
  bool read_line() {
    if (next_ == text_.rows()) return false;
    std::string line;
    for (char letter = 0; (letter = *text_.at(next_++)) != '\n';) {
      line += letter;
      if (line.size() > StreamEvent::kMostJsonBytes) fail("it is damaged: an event is too long");
    }
    ahead_ = std::make_unique<StoredEvent>(StoredEvent::of(parse_stored_json(line)));
    return true;
  }

  Hdf5Window<char> text_;
  std::uint64_t next_ = 0;
  std::unique_ptr<StoredEvent> ahead_;
};

/// Rows of three numbers that only some frames have. The first number is the frame's index.
class FrameNotes {
 public:
  FrameNotes(hid_t file, const char* name) : name_(name), rows_(file, name, {DType::uint64, {3}}) {}

  /// Returns the other two numbers of that frame's next row. Frames must be asked for in order.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> next_of(std::uint64_t frame) {
    if (next_ == rows_.rows()) return std::nullopt;
    const std::uint64_t* const row = rows_.at(next_);
    if (row[0] > frame) return std::nullopt;
    if (row[0] < frame) fail("it is damaged: the rows of {} are out of order", name_);
    ++next_;
    return std::pair(row[1], row[2]);
  }
  void rewind() { next_ = 0; }

 private:
  const char* name_;
  Hdf5Window<std::uint64_t> rows_;
  std::uint64_t next_ = 0;
};

struct OpenDatasets {
  explicit OpenDatasets(const InputFile& input)
      : file(open_recording(input.path())), data(input, file) {}

  Hdf5Handle file;
  Hdf5Frames data;
  Hdf5Window<std::uint64_t> id{file, "/entry/frames/id", {DType::uint64, {}}};
  Hdf5Window<std::int64_t> time{file, "/entry/frames/time", {DType::int64, {}}};
  Hdf5Window<std::uint32_t> restarts{file, "/entry/frames/restarts", {DType::uint32, {}}};
  Hdf5Window<std::uint32_t> relay{file, "/entry/frames/relay", {DType::uint32, {}}};
  Hdf5Window<std::int8_t> complete{file, "/entry/frames/complete", {DType::boolean, {}}};
  FrameNotes missing{file, "/entry/frames/missing"};
  std::vector<Hdf5Window<std::uint64_t>> fields;
  // Only sparse frames have these.
  std::optional<Hdf5Window<std::uint64_t>> indptr;
  std::optional<Hdf5Rows> indices;
  // Release 0.1 lacks these.
  std::optional<FrameNotes> gaps, meta;
  std::optional<Hdf5Window<char>> meta_text;
  std::optional<EventLines> events;
};

class Hdf5Store final : public FrameStore {
 public:
  explicit Hdf5Store(const std::filesystem::path& path) : file_(path) {
    const Hdf5Lock lock;
    auto open = std::make_unique<OpenDatasets>(file_);
    const hid_t file = open->file;
    contents_ = read_hdf5_contents(file, open->data.dataset());
    for (const std::string& name : contents_.stream.info.fields)
      open->fields.emplace_back(file, "/entry/fields/" + name, ArrayType{DType::uint64, {}});
    // After a kill, the other datasets may be longer than the one that counts the frames.
    frames_ = open->data.dataset().rows();
    if (contents_.stream.info.sparse) {
      const std::uint64_t bounds =
          open->indptr.emplace(file, "/entry/data/indptr", ArrayType{DType::int64, {}}).rows();
      if (bounds == 0) fail("it is damaged: /entry/data/indptr is empty");
      frames_ = bounds - 1;
      open->indices.emplace(file, "/entry/data/indices").require({DType::uint32, {}});
    }
    if (contents_.gaps == Gaps::stored) {
      open->gaps.emplace(file, "/entry/stream/gaps");
      open->meta.emplace(file, "/entry/stream/meta");
      open->meta_text.emplace(file, "/entry/stream/meta_text", ArrayType{DType::uint8, {}});
      if (has_link(file, "/entry/stream/events")) open->events.emplace(file);
    }
    if (open->id.rows() < frames_) fail("it is damaged: it has fewer ids than frames");
    open_ = std::move(open);
  }
  ~Hdf5Store() override {
    const Hdf5Lock lock;
    open_.reset();
  }

  bool next(StoredFrame& frame) override {
    if (index_ == frames_) return false;
    OpenDatasets& open = *open_;
    FrameInfo& info = frame.info;
    frame.place.index = index_;
    info.id = *open.id.at(index_);
    info.received = Time(Duration(*open.time.at(index_)));
    info.restarts = *open.restarts.at(index_);
    frame.relay = *open.relay.at(index_);
    frame.complete = *open.complete.at(index_) != 0;
    for (auto& field : open.fields) info.fields.push_back(*field.at(index_));
    read_missing(info.missing);
    if (open.indptr) {
      const std::uint64_t* const bounds = open.indptr->at(index_, 2);
      if (bounds[1] < bounds[0]) fail("it is damaged: /entry/data/indptr falls");
      frame.place.first_value = bounds[0];
      frame.place.values = bounds[1] - bounds[0];
    }
    frame.gap = gap_of(frame.relay);
    read_meta(frame.meta);
    if (open.events) frame.events = open.events->before(index_);
    ++index_;
    return true;
  }

  void rewind() override {
    index_ = 0;
    open_->missing.rewind();
    if (open_->gaps) open_->gaps->rewind();
    if (open_->meta) open_->meta->rewind();
    if (open_->events) open_->events->rewind();
  }

  std::uint64_t gap_at_end(std::uint64_t relay) override { return gap_of(relay); }

  std::vector<StoredEvent> events_at_end() override {
    return open_->events ? open_->events->before(index_) : std::vector<StoredEvent>();
  }

  std::uint64_t chunk_bytes(const StoredPlace& place) override {
    return open_->data.chunk_bytes(place.index);
  }

  void read_chunk(const StoredPlace& place, std::span<std::byte> to) override {
    open_->data.read_chunk(place.index, to);
  }

  void read_values(std::span<const StoredPlace> places, std::span<std::byte> to) override {
    Hdf5Frames& data = open_->data;
    if (open_->indptr) {
      data.read(places.front().first_value, to.size() / size_of(data.dataset().dtype()), to);
    } else {
      data.read(places.front().index, places.size(), to);
    }
  }

  void read_indices(std::span<const StoredPlace> places, std::span<std::uint32_t> to) override {
    if (open_->indices) open_->indices->read(places.front().first_value, to.size(), to.data());
  }

 private:
  void read_missing(std::vector<ByteRange>& missing) {
    while (const auto range = open_->missing.next_of(index_)) {
      const auto [first, elements] = *range;
      if (std::max(first, elements) > kLargestFrame || missing.size() == kMostRangesOfAFrame)
        fail("it is damaged: the frame at index {} has impossible missing ranges", index_);
      const std::size_t width = size_of(contents_.stream.info.dtype);
      missing.push_back({first * width, elements * width});
    }
  }

  std::uint64_t gap_of(std::uint64_t relay) {
    std::uint64_t gap = 0;
    while (const auto row = open_->gaps ? open_->gaps->next_of(index_) : std::nullopt) {
      if (row->first == relay) gap = row->second;
    }
    return gap;
  }

  void read_meta(std::string& text) {
    if (!open_->meta || !open_->meta_text) return;
    const auto row = open_->meta->next_of(index_);
    if (!row) return;
    const auto [start, size] = *row;
    if (size > kLongestMeta) fail("it is damaged: the frame at index {} has too much meta", index_);
    text.assign(open_->meta_text->at(start, size), size);
  }

  InputFile file_;
  std::unique_ptr<OpenDatasets> open_;
  std::uint64_t frames_ = 0;
  std::uint64_t index_ = 0;
};

}  // namespace

std::unique_ptr<FrameStore> open_hdf5_store(const ReplayOptions& options) {
  if (options.metadata) fail("an HDF5 recording holds its own metadata; remove `metadata`");
  return std::make_unique<Hdf5Store>(options.path);
}

}  // namespace headrace
