// How a stage chooses between its CPU loop and its kernel.
//
// A launcher is a host function in a .cu file that queues kernels. It takes the same arguments as
// the CPU loop, and then the stream. A build without CUDA has no launchers, so other files name one
// only inside HEADRACE_CUDA_ONLY(), or in a branch of `if constexpr (kWithCuda)`.
#pragma once

#include "stages/frame_loops.hpp"
#include "stages/step.hpp"

#ifdef HEADRACE_WITH_CUDA
#define HEADRACE_CUDA_ONLY(launcher) (launcher)
#else
#define HEADRACE_CUDA_ONLY(launcher) nullptr
#endif

namespace headrace {

#ifdef HEADRACE_WITH_CUDA
inline constexpr bool kWithCuda = true;
#else
inline constexpr bool kWithCuda = false;
#endif

/// Throws Error if a kernel that this thread has just launched could not be queued. It exists only
/// in a build with CUDA.
void check_launch();

/// Queues `loop`, with copies of the arguments, if the processor is the CPU. On a GPU, it calls
/// `launcher` and checks the launch.
template <typename Loop, typename Launcher, typename... Arguments>
void run_on(Processor& processor, Loop loop, [[maybe_unused]] Launcher launcher,
            const Arguments&... arguments) {
  CUstream_st* const stream = processor.stream();
  if (stream == nullptr) return processor.enqueue([=] { loop(arguments...); });
  if constexpr (kWithCuda) {
    launcher(arguments..., stream);
    check_launch();
  }
}

/// The opener of a stage that needs no memory of its own. Its step passes `parameters` and the
/// frames to `run_on`.
template <typename Loop, typename Launcher, typename Parameters>
Opener make_opener(Loop loop, Launcher launcher, const Parameters& parameters) {
  return [=](const StageContext& context) -> Step {
    return [=, &processor = context.processor](const Frames& frames, auto) {
      run_on(processor, loop, launcher, parameters, frames);
    };
  };
}

}  // namespace headrace
