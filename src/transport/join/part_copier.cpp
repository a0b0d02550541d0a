#include "transport/join/part_copier.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <utility>

#include "core/units.hpp"
#include "memory/copy.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kJoinedFramesByDefault = 65536;
constexpr std::size_t kMostJoinedInABatch = 2048;

void add_missing(std::vector<ByteRange>& missing, ByteRange range) {
  if (!missing.empty() && missing.back().offset + missing.back().size == range.offset) {
    missing.back().size += range.size;
  } else {
    missing.push_back(range);
  }
}

void take_identity(const FrameInfo& part, FrameInfo& frame) {
  frame.received = part.received;
  if (part.fields.empty()) return;
  frame.fields = spare_fields();
  frame.fields.assign(part.fields.begin(), part.fields.end());
}

}  // namespace

PartCopier::PartCopier(std::size_t relays, const SubscriberOptions& options,
                       std::shared_ptr<Doorbell> doorbell)
    : options_(options), doorbell_(std::move(doorbell)), inputs_(relays) {
  std::random_device random;
  relay_id_ = std::uint64_t{random()} << 32U | random();
}

void PartCopier::describe(const JoinedStream& joined) {
  if (!buffer_) {
    frame_bytes_ = joined.stream.frame_bytes();
    part_bytes_ = frame_bytes_ / inputs_.size();
    allocate();
  }
  fill_blanks(joined.stream);
  // NOLINTNEXTLINE(modernize-make-shared): this aggregate cannot be moved.
  std::shared_ptr<ConnectionState> connection(
      new ConnectionState{joined.stream, options_.memory, 0, relay_id_, joined.origin,
                          ReleaseQueue(doorbell_, options_.gpu)});
  connection->why_no_replies = "this batch is joined from several";
  connections_.push_back(std::move(connection));
}

void PartCopier::allocate() {
  const bool on_device = options_.memory == MemoryKind::device;
  std::uint64_t frames = options_.capacity > 0 ? options_.capacity : kJoinedFramesByDefault;
  if (options_.capacity_bytes > 0) {
    frames = std::clamp<std::uint64_t>(options_.capacity_bytes / part_bytes_, 1, frames);
  } else if (options_.capacity == 0) {
    frames = std::clamp<std::uint64_t>((on_device ? 512 : 128) * kMiB / frame_bytes_, 2, frames);
  }
  // A smaller batch is still in the CPU's caches when the user gets it.
  const std::uint64_t most = std::min(frames / 2, (on_device ? 64 : 4) * kMiB / frame_bytes_);
  largest_batch_ = std::clamp<std::size_t>(most, 1, kMostJoinedInABatch);
  buffer_ = std::make_shared<Buffer>(Buffer::untouched(options_.memory, frames * frame_bytes_));
  free_ = Extents(buffer_->size());
  const std::size_t blanks = std::clamp<std::size_t>(kMiB / part_bytes_, 1, largest_batch_);
  blanks_ =
      Buffer::untouched(on_device ? MemoryKind::device : MemoryKind::host, blanks * part_bytes_);
  if (!on_device) return;
  stream_ = gpu::make_stream();
  copied_.emplace();
}

void PartCopier::fill_blanks(const StreamInfo& stream) {
  const std::vector<std::byte> element = blank_element(stream);
  std::vector<std::byte> piece(std::min<std::size_t>(blanks_.size(), kMiB));
  for (std::size_t at = 0; at < piece.size(); at += element.size())
    std::memcpy(&piece[at], element.data(), element.size());
  for (std::size_t at = 0; at < blanks_.size(); at += piece.size()) {
    copy_bytes(blanks_.data() + at, Bytes(piece).first(std::min(piece.size(), blanks_.size() - at)),
               stream_ != nullptr);
  }
}

void PartCopier::add(Batch batch) {
  Input& input = inputs_[batch.relay()];
  input.frames += batch.size();
  input.batches.push_back(std::move(batch));
}

bool PartCopier::take(const Matcher::Step& step) {
  if (step.fate == Matcher::Fate::joined) {
    if (!open_ && !open(step)) return false;
    const std::vector<FrameInfo>& frames = open_->frames;
    if (frames.size() == room_.size / frame_bytes_ ||
        (!frames.empty() && frames.back().restarts != step.restarts))
      return false;
    append(step);
  }
  for (std::size_t relay = 0; relay < inputs_.size(); ++relay) {
    if ((step.relays >> relay & 1U) != 0) advance(relay);
  }
  return true;
}

bool PartCopier::open(const Matcher::Step& step) {
  // A full-sized range would often lie far up in the buffer, while a short one would do.
  std::uint64_t waiting = 1;
  for (const Input& input : inputs_) waiting = std::max(waiting, input.frames - input.next);
  room_ = free_.find(std::min<std::uint64_t>(waiting, largest_batch_) * frame_bytes_);
  if (room_.size == 0) return false;
  open_ = std::make_unique<Batch::State>();
  open_->connection = connections_.back();
  open_->sequence = ++sequence_;
  open_->data = {buffer_, buffer_->data() + room_.offset};
  open_->frames.reserve(room_.size / frame_bytes_);
  open_->gaps_before_first = step.gaps;
  return true;
}

void PartCopier::append(const Matcher::Step& step) {
  FrameInfo frame{.id = step.id, .restarts = step.restarts, .size = frame_bytes_};
  std::optional<std::size_t> first;
  metas_.assign(inputs_.size(), {});
  for (std::size_t relay = 0; relay < inputs_.size(); ++relay) {
    Input& input = inputs_[relay];
    const std::uint64_t start = relay * part_bytes_;
    if ((step.relays >> relay & 1U) == 0) {
      add_missing(frame.missing, {start, part_bytes_});
      extend(relay, nullptr);
      continue;
    }
    const Batch::State& batch = Batch::State::of(input.batches.front());
    if (!first) take_identity(batch.frames[input.next], frame);
    first = first.value_or(relay);
    metas_[relay] = input.batches.front().meta(input.next);
    for (const ByteRange& range : batch.frames[input.next].missing)
      add_missing(frame.missing, {start + range.offset, range.size});
    extend(relay, batch.data.get() + input.next * part_bytes_);
  }
  const std::optional<StreamOrigin>& origin = open_->connection->origin;
  add_meta(origin && origin->lists_high_gain ? high_gain_.join(metas_, part_bytes_)
                                             : metas_[first.value_or(0)]);
  open_->frames.push_back(std::move(frame));
  open_->gaps_before_last = step.gaps;
}

void PartCopier::add_meta(std::string_view meta) {
  if (meta.empty()) return;
  open_->meta.resize(open_->frames.size());
  open_->meta.emplace_back(meta);
  // The batch ends here if the next frame's meta might take it past the limit.
  meta_bytes_ += meta.size();
  if (meta_bytes_ + kLongestMeta > kMostMetaInABatch)
    room_.size = open_->meta.size() * frame_bytes_;
}

void PartCopier::extend(std::size_t relay, const std::byte* part) {
  Stretch& stretch = inputs_[relay].stretch;
  const bool follows = stretch.from == nullptr ? part == nullptr
                                               : part == stretch.from + stretch.count * part_bytes_;
  if (!follows) copy_stretch(relay);
  if (stretch.count++ == 0) stretch = {part, open_->frames.size(), 1};
}

void PartCopier::copy_stretch(std::size_t relay) {
  const Stretch stretch = std::exchange(inputs_[relay].stretch, {});
  const std::byte* const from = stretch.from != nullptr ? stretch.from : blanks_.data();
  const std::size_t most = stretch.from != nullptr ? stretch.count : blanks_.size() / part_bytes_;
  for (std::size_t done = 0; done < stretch.count; done += most) {
    const std::size_t rows = std::min(most, stretch.count - done);
    std::byte* const to = buffer_->data() + room_.offset + (stretch.first + done) * frame_bytes_ +
                          relay * part_bytes_;
    if (stream_) {
      gpu::scatter_on(stream_.get(), to, frame_bytes_, from, part_bytes_, rows);
      continue;
    }
    for (std::size_t row = 0; row < rows; ++row)
      cpu_.copy(to + row * frame_bytes_, {from + row * part_bytes_, part_bytes_});
  }
}

void PartCopier::advance(std::size_t relay) {
  Input& input = inputs_[relay];
  if (++input.next < input.batches.front().size()) return;
  // The next batch may lie right behind this one, and yet be another allocation.
  copy_stretch(relay);
  input.frames -= std::exchange(input.next, 0);
  spent_.push_back(std::move(input.batches.front()));
  input.batches.pop_front();
}

std::unique_ptr<Batch::State> PartCopier::finish() {
  if (open_) {
    for (std::size_t relay = 0; relay < inputs_.size(); ++relay) copy_stretch(relay);
    if (copied_) {
      copied_->record(stream_.get());
      while (!copied_->done()) copied_->wait();
    }
    if (!open_->meta.empty()) open_->meta.resize(open_->frames.size());
    meta_bytes_ = 0;
    room_.size = open_->frames.size() * frame_bytes_;
    free_.take(room_);
    lent_.emplace(open_->sequence, Lent{room_, open_->connection.get()});
  }
  spent_.clear();
  return std::move(open_);
}

void PartCopier::reclaim() {
  for (auto connection = connections_.begin(); connection != connections_.end();) {
    for (const std::uint64_t sequence : (*connection)->release_queue.take_returned())
      free_.give_back(lent_.extract(sequence).mapped().range);
    const auto uses_it = [&](const auto& lent) { return lent.second.owner == connection->get(); };
    const bool is_over = *connection != connections_.back() && std::ranges::none_of(lent_, uses_it);
    connection = is_over ? connections_.erase(connection) : std::next(connection);
  }
}

bool PartCopier::awaits_gpu() const {
  return std::ranges::any_of(
      connections_, [](const auto& connection) { return connection->release_queue.awaits_gpu(); });
}

}  // namespace headrace
