// A lease for the most that might come out would leave the pool in pieces once it was trimmed. So
// the stages write into a tray, the host reads their verdicts when they are done, and only then
// borrows what the kept frames need and has them copied there.
#include <algorithm>
#include <deque>
#include <thread>

#include "core/frame_span.hpp"
#include "core/units.hpp"
#include "engine/batch_builder.hpp"

namespace headrace {
namespace {

// Enough to go on while another process has the GPU's time slice.
constexpr std::size_t kMaxScratchBuffers = 64;
// Each frame takes this share of the pool at least, so that tiny ones cannot queue without end.
constexpr std::size_t kMaxFramesInPool = 1U << 18U;
constexpr std::size_t kIndexBytes = sizeof(std::uint32_t);

/// Gives a frame its two parts, and a size that leaves the next one aligned.
void make_sparse(FrameInfo& frame, DType dtype, std::uint64_t values) {
  const std::size_t width = size_of(dtype);
  const std::uint64_t values_at = round_up(values * kIndexBytes, width);
  frame.parts = {{0, {DType::uint32, {values}}}, {values_at, {dtype, {values}}}};
  frame.size = round_up(values_at + values * width, kIndexBytes);
}

class CompactingBatchBuilder final : public BatchBuilder {
 public:
  CompactingBatchBuilder(const Options& options, Processor& processor)
      : BatchBuilder(options),
        processor_(processor),
        from_bytes_(options.chain.input.bytes()),
        to_bytes_(options.chain.output_bytes()),
        tray_bytes_(round_up<std::size_t>(options.batch * to_bytes_, 256)),
        tray_count_(options.gpu
                        ? std::clamp<std::size_t>(options.pool.buffer().size() / 2 / tray_bytes_, 2,
                                                  kMaxScratchBuffers)
                        : 1),
        trays_(processor_.memory(), tray_count_ * tray_bytes_),
        verdicts_(options.gpu ? MemoryKind::pinned : MemoryKind::host,
                  tray_count_ * 2 * options.batch * sizeof(std::uint32_t)),
        runner_(options.chain, processor_, {options.batch, options.gpu}) {}

  std::span<std::byte> begin(Duration patience) override {
    if (sifting_.size() == tray_count_ && starved_) {
      empty_oldest_tray(patience);
    } else if (sifting_.size() == tray_count_) {
      std::this_thread::sleep_for(std::min<Duration>(patience, 50us));
    }
    if (sifting_.size() == tray_count_) return {};
    return {runner_.input_for(tray(begun_)), options().batch * from_bytes_};
  }

  void seal(Closed closed, std::uint64_t /*work*/) override {
    runner_.run(closed.frames, tray(begun_));
    const Buffer& verdicts = runner_.keep_flags();
    const Copy home{verdicts.data(), reinterpret_cast<std::byte*>(verdicts_of(begun_)),
                    static_cast<std::uint32_t>(verdicts.size())};
    processor_.copy({&home, 1});
    sifting_.push_back({std::move(closed), begun_++, processor_.record_fence()});
  }

  bool collect(std::uint64_t /*completed_work*/) override {
    bool moved = false;
    const std::uint64_t sifted = processor_.completed_fence();
    while (!sifting_.empty() && sifting_.front().fence <= sifted && empty_oldest_tray({}))
      moved = true;
    const std::uint64_t copied = processor_.completed_fence();
    for (; !leaving_.empty() && leaving_.front().fence <= copied; leaving_.pop_front()) {
      publish(leaving_.front().batch);
      moved = true;
    }
    return moved;
  }

  [[nodiscard]] bool computing() const override {
    return !leaving_.empty() || (!sifting_.empty() && !starved_);
  }
  [[nodiscard]] bool starved() const override { return starved_; }

 private:
  struct Sifting {
    Closed closed;
    std::uint64_t number;
    std::uint64_t fence;
    /// Once the verdicts are read, `closed` has the kept frames, and this their places in the tray.
    std::optional<std::vector<std::uint32_t>> places;
    std::size_t sent = 0;
  };
  struct Leaving {
    SharedBatch batch;
    std::uint64_t fence;
  };

  [[nodiscard]] std::byte* tray(std::uint64_t number) const {
    return trays_.data() + number % tray_count_ * tray_bytes_;
  }
  [[nodiscard]] std::uint32_t* verdicts_of(std::uint64_t number) const {
    return verdicts_.as<std::uint32_t>() + number % tray_count_ * 2 * options().batch;
  }

  std::vector<std::uint32_t> read_verdicts(Sifting& batch) {
    const std::uint32_t* const kept = verdicts_of(batch.number);
    const std::uint32_t* const values = kept + options().batch;
    const Chain& chain = options().chain;
    std::vector<std::uint32_t> places;
    Closed survivors;
    for (std::uint32_t i = 0; i < batch.closed.frames.size(); ++i) {
      if (kept[i] == 0) continue;
      places.push_back(i);
      survivors.lost_before.push_back(batch.closed.lost_before[i]);
      FrameInfo& frame = survivors.frames.emplace_back(std::move(batch.closed.frames[i]));
      if (chain.sparse()) make_sparse(frame, chain.output().dtype, values[i]);
    }
    count_vetoed(batch.closed.frames.size() - places.size());
    batch.closed = std::move(survivors);
    return places;
  }

  /// Room for as many of them as there is room for. `count` says how many that is.
  std::optional<FramePool::Lease> borrow(FrameSpan frames, Duration patience, std::size_t& count) {
    FramePool& pool = options().pool;
    const bool sparse = options().chain.sparse();
    for (count = frames.size();; count /= 2) {
      std::uint64_t bytes = frames.first(count).bytes();
      if (sparse) {
        const std::uint64_t least = count * (pool.buffer().size() / kMaxFramesInPool + 1);
        bytes = round_up<std::uint64_t>(std::max(bytes, least), 16);
      }
      auto lease = pool.borrow(1, bytes, count == 1 ? patience : Duration{});
      if (lease || count == 1) return lease;
    }
  }

  void plan_copies(const FrameInfo& frame, const std::byte* from, std::byte* to) {
    const auto add = [&](const std::byte* source, std::uint64_t offset, std::uint64_t bytes) {
      if (bytes > 0) copies_.push_back({source, to + offset, static_cast<std::uint32_t>(bytes)});
    };
    if (frame.parts.empty()) return add(from, 0, frame.size);
    const FrameType& dense = options().chain.output();
    const Part& values = frame.parts.back();
    const std::uint64_t indices_end = frame.parts.front().type.size_bytes();
    const std::uint64_t values_end = values.offset + values.type.size_bytes();
    add(from, 0, indices_end);
    add(zeros_.data(), indices_end, values.offset - indices_end);
    add(from + SparseLayout::of(dense.elements(), dense.dtype).values_at, values.offset,
        values_end - values.offset);
    add(zeros_.data(), values_end, frame.size - values_end);
  }

  /// Returns false if the pool lacks room. The tray is free at once, since work runs in order.
  bool empty_oldest_tray(Duration patience) {
    Sifting& batch = sifting_.front();
    if (!batch.places) batch.places = read_verdicts(batch);
    const std::vector<std::uint32_t>& places = *batch.places;
    while (batch.sent < places.size()) {
      std::size_t count = 0;
      auto lease =
          borrow(FrameSpan(std::span(batch.closed.frames).subspan(batch.sent)), patience, count);
      starved_ = !lease;
      if (!lease) return false;
      FrameBatch out{std::move(*lease), {}, {}};
      copies_.clear();
      for (std::byte* to = out.memory.data(); count > 0; --count, ++batch.sent) {
        out.lost_before.push_back(batch.closed.lost_before[batch.sent]);
        const FrameInfo& frame =
            out.frames.emplace_back(std::move(batch.closed.frames[batch.sent]));
        plan_copies(frame, tray(batch.number) + places[batch.sent] * to_bytes_, to);
        to += frame.size;
      }
      processor_.copy(copies_);
      leaving_.push_back(
          {std::make_shared<const FrameBatch>(std::move(out)), processor_.record_fence()});
    }
    sifting_.pop_front();
    return true;
  }

  Processor& processor_;
  std::size_t from_bytes_;
  std::size_t to_bytes_;
  std::size_t tray_bytes_;
  std::size_t tray_count_;
  Buffer trays_;
  Buffer verdicts_;
  Buffer zeros_{processor_.memory(), sizeof(std::uint64_t)};
  std::uint64_t begun_ = 0;
  std::deque<Sifting> sifting_;
  std::deque<Leaving> leaving_;
  std::vector<Copy> copies_;
  bool starved_ = false;
  ChainRunner runner_;
};

}  // namespace

std::unique_ptr<BatchBuilder> make_compacting_batch_builder(const BatchBuilder::Options& options,
                                                            Processor& processor) {
  return std::make_unique<CompactingBatchBuilder>(options, processor);
}

}  // namespace headrace
