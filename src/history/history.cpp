#include "history/history.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "core/doorbell.hpp"
#include "core/frame_span.hpp"
#include "core/guarded.hpp"
#include "core/json_text.hpp"
#include "core/log.hpp"
#include "core/parallel_copy.hpp"
#include "core/thread.hpp"
#include "core/units.hpp"
#include "history/dump_list.hpp"
#include "history/history_inbox.hpp"
#include "history/history_memory.hpp"
#include "history/history_store.hpp"
#include "memory/gpu.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

/// How long after the end of its span a dump waits for frames that arrived within it.
constexpr Duration kDumpGrace = 100ms;
/// A frame's own time counts only if it is this recent. An older one is from another clock.
constexpr Duration kOldestArrival = 2s;

class CopyingHistory final : public History {
 public:
  CopyingHistory(const HistoryOptions& options, RecordOptions record, const RecordedStream& stream,
                 const FramePool& pool, std::optional<int> gpu)
      : span_(options.span),
        record_(std::move(record)),
        stream_(stream),
        origin_(stream.origin.value_or(StreamOrigin())),
        from_(pool.buffer().kind()),
        gpu_(gpu),
        inbox_(origin_.waits ? UINT64_MAX : pool.copying_limit()),
        store_(allocate_history(
                   options, ArrayType{stream.info.dtype, stream.info.shape}.size_bytes(), from_),
               options.span),
        stages_(std::make_shared<const std::vector<StageInfo>>(stream.info.stages)),
        thread_("hr-history", [this] { run(); }) {
    log::info("history keeps the last {:g} s, in {} at most", in_seconds(span_),
              format_size(store_.capacity()));
  }

  ~CopyingHistory() override {
    CopyingHistory::hurry(now());
    CopyingHistory::end(0);
  }

  void publish(SharedBatch batch) override {
    inbox_.add(std::move(batch));
    doorbell_.notify();
  }
  void announce(const SharedEvent& event) override {
    inbox_.add({.published = now(), .event = event, .lost = event->lost_before});
    doorbell_.notify();
  }
  void end(std::uint64_t lost) override {
    inbox_.add({.published = now(), .lost = lost, .ends = true});
    doorbell_.notify();
  }
  void hurry(Time deadline) override { deadline_ = deadline; }
  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return {}; }

  [[nodiscard]] Progress progress(std::uint64_t id) const override { return dumps_.progress(id); }
  [[nodiscard]] std::vector<Progress> latest(std::size_t count) const override {
    return dumps_.latest(count);
  }
  void on_over(std::function<void()> notify) override { on_over_.set(notify); }

  std::uint64_t dump(AcquisitionInfo info, const std::filesystem::path& path, Duration before,
                     Duration after) override {
    const Time trigger = now();
    const std::scoped_lock one_at_a_time(request_mutex_);
    info.check();
    dumps_.check_room();
    const Time from = trigger - std::min(before, span_);
    const auto dump = std::make_shared<Dump>(
        Dump::Options{from, trigger + after, deadline_, [this] { released_.notify(); }});
    StreamInfo stream = stream_.info;
    Duration held = trigger - from;
    {
      const std::scoped_lock lock(mutex_);
      if (ended_) throw Conflict("the stream has ended, so the relay takes no more dumps");
      const auto& entries = store_.entries();
      const auto first = std::ranges::partition_point(
          entries, [&](const SharedEntry& entry) { return entry->last < from; });
      stream.stages = *(first == entries.end() ? stages_ : (*first)->stages);
      if (SharedEvent start = first == entries.end() ? start_ : (*first)->start) {
        dump->offer(std::make_shared<const HistoryEntry>(HistoryEntry{
            .first = {}, .last = {}, .previous = {}, .stages = {}, .event = std::move(start)}));
      }
      std::for_each(first, entries.end(), [&](const SharedEntry& entry) { dump->offer(entry); });
      held = std::clamp(trigger - store_.forgotten().value_or(from), Duration(), held);
      open_.push_back(dump);
    }
    doorbell_.notify();
    info.id = last_id_ + 1;
    Progress progress;
    progress.info = info;
    if (held < before) progress.warning = why_short(held, before);
    info.metadata = with_span(info.metadata, trigger, held, after);
    try {
      dump->start(Recording::create({path, false, record_, info}, stream, stream_.origin), progress,
                  [this] {
                    if (const auto notify = on_over_.get()) notify();
                  });
    } catch (const FileExists&) {
      withdraw(dump);
      throw Conflict(fmt::format(
          "{} or a file that belongs to it exists, and is never overwritten; choose another name",
          info.file));
    } catch (...) {
      withdraw(dump);
      throw;
    }
    if (held < before) log::warn("dump {}: {}", info.id, progress.warning);
    dumps_.add(++last_id_, dump);
    return last_id_;
  }

 private:
  void withdraw(const std::shared_ptr<Dump>& dump) {
    const std::scoped_lock lock(mutex_);
    std::erase(open_, dump);
  }

  [[nodiscard]] std::string why_short(Duration held, Duration before) const {
    return fmt::format("the history held {:.3g} s of the {:g} s before the trigger; raise {}",
                       in_seconds(held), in_seconds(before),
                       held < span_ ? "record.history.memory" : "record.history");
  }

  /// The file tells when its trigger was, unless the request has its own use for that key.
  static std::string with_span(const std::string& metadata, Time trigger, Duration before,
                               Duration after) {
    auto all = nlohmann::ordered_json::parse(metadata);
    all.emplace("dump", nlohmann::ordered_json{{"trigger", trigger.time_since_epoch().count()},
                                               {"before", in_seconds(before)},
                                               {"after", in_seconds(after)}});
    return json_text(all);
  }

  void run() {
    std::exception_ptr error;
    try {
      if (gpu_) gpu::use(*gpu_);
      keep_all();
    } catch (const std::exception&) {
      error = std::current_exception();
      // The batches must still go back to the pool, or the engine could never finish.
      inbox_.refuse_batches();
    }
    {
      const std::scoped_lock lock(request_mutex_, mutex_);
      ended_ = true;
    }
    close_dumps(Time::max());
    while (!dumps_.all_finished()) released_.wait(2ms);
    if (error) std::rethrow_exception(error);
  }

  void keep_all() {
    for (bool ended = false; !ended;) {
      const Time asked = now();
      const std::optional<HistoryInbox::Item> item = inbox_.take();
      const Time next_due = close_dumps(item ? item->published : asked);
      if (!item) {
        doorbell_.wait(std::clamp(next_due, asked, asked + 1s) - asked);
      } else if (item->batch) {
        keep_batch(*item->batch, item->published);
      } else {
        keep_mark(*item);
        ended = item->ends;
      }
    }
  }

  /// Closes the dumps that need nothing from `time` on. Returns when the next of the others is due.
  Time close_dumps(Time time) {
    const std::scoped_lock lock(mutex_);
    Time next_due = Time::max();
    std::erase_if(open_, [&](const std::shared_ptr<Dump>& dump) {
      const Time due = dump->until() + kDumpGrace;
      if (time < due && latest_ <= dump->until()) {
        next_due = std::min(next_due, due);
        return false;
      }
      dump->close();
      return true;
    });
    return next_due;
  }

  /// Returns how many frames the stream has lost since the last call.
  std::uint64_t gap_up_to(std::uint64_t lost) {
    const std::uint64_t gap = lost - std::min(lost, lost_);
    lost_ += gap;
    return gap;
  }

  void keep_mark(const HistoryInbox::Item& item) {
    latest_ = std::max(latest_, item.published);
    add({.first = latest_,
         .last = latest_,
         .previous = last_frame_,
         .stages = stages_,
         .event = item.event,
         .lost = gap_up_to(item.lost),
         .dropped = item.dropped});
    if (item.dropped > 0) {
      warn_of_drops_.warn(
          "the history dropped {} frames, as it cannot copy them as fast as they come; compress "
          "them, or raise output.pool for bursts",
          format_count(item.dropped));
    }
  }

  /// Old frames are forgotten an entry at a time, so no entry may take much of the memory.
  void keep_batch(const FrameBatch& batch, Time published) {
    const std::uint64_t most = store_.capacity() / 16;
    const std::byte* data = batch.memory.data();
    for (std::size_t next = 0; next < batch.frames.size();) {
      HistoryEntry entry{.first = {}, .last = {}, .previous = last_frame_, .stages = stages_};
      const std::size_t first = next;
      const std::uint64_t lost = lost_;
      words_.clear();
      for (std::uint64_t size = 0; next < batch.frames.size(); ++next) {
        const FrameInfo& frame = batch.frames[next];
        if (batch.meta.size() > 1) size += batch.meta[next].size();
        size += frame.size;
        if (next > first && size + sizeof(std::uint64_t) * words_.size() > most) break;
        latest_ = std::max(latest_, time_of(frame, published));
        if (next == first) entry.first = latest_;
        KeptFrames::pack(frame, latest_, gap_up_to(batch.lost_before[next]), words_);
        entry.frame_bytes += frame.size;
      }
      entry.frames = next - first;
      last_frame_ = entry.last = latest_;
      KeptFrames::pack(meta_of_frames(batch.meta, first, entry.frames), words_);
      if (!copy_in(data, entry)) {
        entry.lost = lost_ - lost;
        entry.dropped = entry.frames;
      }
      data += entry.frame_bytes;
      add(std::move(entry));
    }
  }

  [[nodiscard]] Time time_of(const FrameInfo& frame, Time published) const {
    const bool is_recent = frame.received >= published - kOldestArrival && !origin_.recorded;
    return is_recent ? std::min(frame.received, published) : published;
  }

  /// Returns false if there is no room.
  bool copy_in(const std::byte* data, HistoryEntry& entry) {
    const Bytes packed = std::as_bytes(std::span(words_));
    const std::uint64_t bytes = entry.frame_bytes + packed.size();
    for (;; released_.wait(20ms)) {
      const bool may_wait = origin_.waits && now() < deadline_.load() && bytes < store_.capacity();
      const std::scoped_lock lock(mutex_);
      if (auto lease = store_.make_room(bytes)) {
        entry.memory.emplace(std::move(*lease));
        break;
      }
      if (may_wait) continue;
      warn_of_drops_.warn(
          "the history drops frames, as its {} are full of those that a dump has yet to write; "
          "raise record.history.memory, or dump to a faster disk",
          format_size(store_.capacity()));
      return false;
    }
    std::byte* const to = entry.memory->data();
    if (from_ != MemoryKind::device) {
      copier_.copy(to, {data, entry.frame_bytes});
    } else if (entry.frame_bytes > 0) {
      gpu::copy(to, data, entry.frame_bytes);
    }
    std::memcpy(to + entry.frame_bytes, packed.data(), packed.size());
    return true;
  }

  void add(HistoryEntry made) {
    made.start = start_;
    const auto entry = std::make_shared<const HistoryEntry>(std::move(made));
    const std::scoped_lock lock(mutex_);
    if (const SharedEvent& event = entry->event) {
      if (event->kind == StreamEvent::Kind::change) stages_ = {event, &event->stages};
      if (event->kind == StreamEvent::Kind::start) start_ = event;
      if (event->kind == StreamEvent::Kind::end) start_ = nullptr;
    }
    for (const std::shared_ptr<Dump>& dump : open_) dump->offer(entry);
    store_.add(entry);
    const Duration held = latest_ - store_.forgotten().value_or(latest_ - span_);
    if (held < span_ && std::exchange(known_forgotten_, store_.forgotten()) != store_.forgotten() &&
        telling_of_shortage_.due()) {
      log::warn(
          "the history holds only the last {:.3g} s of {:g} s in its {}; raise "
          "record.history.memory",
          in_seconds(held), in_seconds(span_), format_size(store_.capacity()));
    }
  }

  const Duration span_;
  const RecordOptions record_;
  const RecordedStream stream_;
  const StreamOrigin origin_;
  const MemoryKind from_;
  const std::optional<int> gpu_;
  HistoryInbox inbox_;
  Doorbell doorbell_;
  /// Dumps ring it when they let go of memory.
  Doorbell released_;
  std::atomic<Time> deadline_{Time::max()};
  Guarded<std::function<void()>> on_over_;

  /// It guards these five. Only the history's thread changes `stages_` and `start_`.
  std::mutex mutex_;
  HistoryStore store_;
  std::shared_ptr<const std::vector<StageInfo>> stages_;
  SharedEvent start_;
  /// The dumps that still take new entries.
  std::vector<std::shared_ptr<Dump>> open_;
  bool ended_ = false;

  /// It is held while a dump's file is created, which must not hold up the history.
  std::mutex request_mutex_;
  std::uint64_t last_id_ = 0;
  DumpList dumps_;

  // Only the history's thread uses these.
  Time latest_;
  std::optional<Time> last_frame_;
  std::optional<Time> known_forgotten_;
  std::uint64_t lost_ = 0;
  std::vector<std::uint64_t> words_;
  ParallelCopy copier_;
  Ticker telling_of_shortage_{10min};
  log::Throttle warn_of_drops_{log::Logger(), 1, 10s};
  NamedThread thread_;
};

}  // namespace

std::unique_ptr<History> History::open(const HistoryOptions& options, const RecordOptions& record,
                                       const RecordedStream& stream, const FramePool& pool,
                                       std::optional<int> gpu) {
  return std::make_unique<CopyingHistory>(options, record, stream, pool, gpu);
}

}  // namespace headrace
