#include "engine/chain_thread.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

std::size_t scratch_count(const BatchBuilder::Options& options, std::size_t bytes,
                          std::size_t depth) {
  if (options.chain.sized_output() == nullptr) return options.chain.writes() ? 1 : 0;
  return std::clamp<std::size_t>(options.pool.buffer().size() / 2 / bytes, 2, depth);
}

}  // namespace

ChainThread::ChainThread(const BatchBuilder::Options& options, Processor& engines,
                         std::size_t depth)
    : options_(options),
      max_frames_(SegmentedRunner::max_output_frames(options.chain, options.batch)),
      scratch_(engines.memory(), max_frames_ * options.chain.output_bytes(),
               scratch_count(options, max_frames_ * options.chain.output_bytes(), depth)),
      flags_(options.gpu ? MemoryKind::pinned : MemoryKind::host,
             flag_words() * sizeof(std::uint32_t), depth + 1) {
  run([this, threads = engines.threads()] {
    if (options_.gpu) gpu::use(*options_.gpu);
    processor_ =
        options_.gpu ? make_cuda_processor(gpu::make_stream()) : make_cpu_processor(*threads);
    Sink& sink = *this;
    runner_ = std::make_unique<SegmentedRunner>(
        options_.chain, *processor_, ChainRunner::Options{options_.batch, options_.gpu}, sink);
  });
  queue_.wait();
  if (failed_) std::rethrow_exception(error_);
}

void ChainThread::close() {
  stopping_ = true;
  queue_.post([this] { runner_.reset(); });
  queue_.wait();
}

void ChainThread::run(std::function<void()> work) {
  queue_.post([this, work = std::move(work)] {
    if (failed_ || stopping_) return;
    // The queue would run nothing after an exception, but the stages must still be closed.
    try {
      work();
    } catch (...) {
      error_ = std::current_exception();
      failed_ = true;
    }
  });
}

void ChainThread::post(ClosedFrames frames, Room input) {
  run([this, frames = std::move(frames), input = std::move(input)]() mutable {
    input_ = std::move(input);
    if (cancelled_) return hand_over({.input = input_});
    runner_->run(std::move(frames), input_.data());
    hand_over({.room = room_, .input = input_});
  });
}

void ChainThread::finish() {
  run([this] {
    if (!cancelled_) runner_->finish();
    hand_over({.room = room_, .input = Room{}});
  });
}

void ChainThread::check_wanted() {
  if (stopping_) fail("the run has ended");
}

SharedBuffers::Handle ChainThread::wait_for(SharedBuffers& buffers) {
  for (;; check_wanted()) {
    if (SharedBuffers::Handle buffer = buffers.take(20ms)) return buffer;
  }
}

std::byte* ChainThread::make_room() {
  if (room_.data() != nullptr) hand_over({.room = room_});
  room_.buffer = wait_for(scratch_);
  if (options_.chain.sized_output() != nullptr) return room_.data();
  if (auto lease = options_.pool.borrow(1, max_frames_ * options_.chain.output_bytes()))
    room_ = {std::make_shared<const FramePool::Lease>(std::move(*lease)), nullptr};
  return room_.data();
}

void ChainThread::take(ClosedFrames frames, std::byte* data, const Buffer* keep_flags) {
  Output output{std::move(frames), data, options_.chain.writes() ? room_ : input_};
  if (keep_flags != nullptr) {
    output.flags = wait_for(flags_);
    const Copy to_host{keep_flags->data(), output.flags.get(),
                       static_cast<std::uint32_t>(keep_flags->size())};
    processor_->copy({&to_host, 1});
  }
  hand_over(std::move(output));
}

void ChainThread::hand_over(Output output) {
  output.vetoed += runner_->vetoed() - std::exchange(vetoed_, runner_->vetoed());
  output.merged = runner_->merged() - std::exchange(merged_, runner_->merged());
  if (options_.gpu) output.queued.emplace().record(processor_->stream());
  // An output without frames takes the memory along.
  if (output.data == nullptr) room_ = {};
  if (output.input) input_ = {};
  outputs_.with([&](std::vector<Output>& outputs) { outputs.push_back(std::move(output)); });
}

}  // namespace headrace
