// The engine's side of a ChainThread. A sealed batch is posted once the back end has written it,
// and an output is published once its event is done. The engine learns both by polling, so neither
// thread waits for a GPU.
#include <algorithm>
#include <deque>
#include <utility>

#include "core/polling.hpp"
#include "core/units.hpp"
#include "engine/batch_builder.hpp"
#include "engine/chain_thread.hpp"
#include "engine/compactor.hpp"

namespace headrace {
namespace {

/// The most batches between `begin` and the end of their stages' work.
std::size_t depth_of(const BatchBuilder::Options& options) {
  // A GPU gets many, so that the engine can go on while another process has the time slice.
  const std::size_t most = options.gpu ? 64 : 4;
  // If the chain does not write, its batches wait in the pool, of which the outputs need a share.
  const std::size_t budget = options.chain.writes() ? 512 * kMiB : options.pool.buffer().size() / 2;
  return std::clamp<std::size_t>(budget / (options.batch * options.chain.input.bytes()), 2, most);
}

class ThreadedBatchBuilder final : public BatchBuilder {
 public:
  ThreadedBatchBuilder(const Options& given, Processor& processor)
      : BatchBuilder(given),
        processor_(processor),
        writes_(given.chain.writes()),
        from_bytes_(given.chain.input.bytes()),
        depth_(depth_of(given)),
        inputs_(processor.memory(), given.batch * from_bytes_, writes_ ? depth_ : 0),
        thread_(options(), processor, depth_),
        compactor_(given, processor) {
    set_loads(thread_.loads());
  }
  ThreadedBatchBuilder(ThreadedBatchBuilder&&) = delete;
  ~ThreadedBatchBuilder() override {
    thread_.close();
    processor_.wait();
  }

  std::span<std::byte> begin(Duration timeout) override {
    if (in_flight_ >= depth_) {
      if (!starved_ || !place_oldest(timeout)) pause_for(std::min<Duration>(timeout, 50us));
      return {};
    }
    if (writes_) {
      if (!filling_.buffer) filling_.buffer = inputs_.take();
      return {filling_.data(), options().batch * from_bytes_};
    }
    auto lease = options().pool.borrow(options().batch, from_bytes_, timeout);
    lacks_input_ = !lease;
    if (!lease) return {};
    filling_.lease = std::make_shared<const FramePool::Lease>(std::move(*lease));
    return {filling_.data(), filling_.lease->range().size};
  }

  void seal(Closed closed, std::uint64_t work) override {
    sealed_.push_back({std::move(closed), std::exchange(filling_, {}), work});
    ++in_flight_;
  }

  void finish() override {
    finishing_ = true;
    ++in_flight_;
  }

  void cancel() override { thread_.cancel(); }

  bool collect(std::uint64_t completed_work) override {
    bool moved = post(completed_work);
    // This is read first, so that the outputs from before an error are still published.
    const std::exception_ptr error = thread_.error();
    for (ChainThread::Output& output : thread_.take_outputs())
      outputs_.push_back(std::move(output));
    while (!outputs_.empty() && outputs_.front().ready() && place_oldest({})) moved = true;
    const std::uint64_t completed = processor_.completed_fence();
    for (; const SharedBatch batch = compactor_.pop(completed); moved = true) publish(batch);
    if ((moved && in_flight_ == 0) || timing_.due()) set_loads(thread_.loads());
    if (error && compactor_.empty() && (outputs_.empty() || starved_))
      std::rethrow_exception(error);
    return moved;
  }

  [[nodiscard]] ChainRunner& runner_of(std::size_t stage) override {
    return thread_.runner_of(stage);
  }
  [[nodiscard]] bool computing() const override {
    return !compactor_.empty() || (in_flight_ > 0 && !starved_);
  }
  [[nodiscard]] bool starved() const override { return starved_ || lacks_input_; }

 private:
  struct Sealed {
    Closed closed;
    ChainThread::Room input;
    std::uint64_t work;
  };

  bool post(std::uint64_t completed_work) {
    const std::size_t before = sealed_.size();
    for (; !sealed_.empty() && sealed_.front().work <= completed_work; sealed_.pop_front())
      thread_.post(std::move(sealed_.front().closed), std::move(sealed_.front().input));
    if (sealed_.empty() && std::exchange(finishing_, false)) thread_.finish();
    return sealed_.size() != before;
  }

  Compactor::Kept select_kept(ChainThread::Output& output) {
    Compactor::Kept kept =
        compactor_.select(std::move(output.frames), output.data,
                          {reinterpret_cast<const std::uint32_t*>(output.flags.get()),
                           output.flags ? thread_.flag_words() : 0});
    kept.owner = output.room.buffer;
    if (output.room.lease) kept.owner = output.room.lease;
    count_dropped(output.vetoed + kept.vetoed, output.merged);
    return kept;
  }

  /// Puts the oldest output's frames into batches. Returns false if the pool lacks room.
  bool place_oldest(Duration timeout) {
    ChainThread::Output& output = outputs_.front();
    Compactor::Kept& kept = kept_ ? *kept_ : kept_.emplace(select_kept(output));
    if (output.room.lease && output.data != nullptr) compactor_.adopt(kept, *output.room.lease);
    starved_ = !compactor_.copy(kept, timeout);
    if (starved_) return false;
    if (output.input) --in_flight_;
    kept_.reset();
    outputs_.pop_front();
    return true;
  }

  Processor& processor_;
  bool writes_;
  std::size_t from_bytes_;
  std::size_t depth_;
  SharedBuffers inputs_;
  ChainThread thread_;  // The members below hold its buffers.
  ChainThread::Room filling_;
  std::deque<Sealed> sealed_;
  std::size_t in_flight_ = 0;  // The final flush counts as a batch.
  bool finishing_ = false;
  std::deque<ChainThread::Output> outputs_;
  std::optional<Compactor::Kept> kept_;  // These are the oldest output's frames.
  Compactor compactor_;
  bool starved_ = false;
  bool lacks_input_ = false;
  Ticker timing_{5ms};
};

}  // namespace

std::unique_ptr<BatchBuilder> make_threaded_batch_builder(const BatchBuilder::Options& options,
                                                          Processor& processor) {
  return std::make_unique<ThreadedBatchBuilder>(options, processor);
}

}  // namespace headrace
