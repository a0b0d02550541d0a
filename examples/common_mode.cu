// An example of a plugin stage. It subtracts from each row the mean of that row's dark pixels,
// which are those with a value under `below`. Add it to a pipeline's stages like this:
//   - {type: plugin, path: libcommon_mode.so, options: {below: 3}}
// nvcc builds it for the GPU and the CPU. A plain C++ compiler builds it for the CPU only.
#include <headrace/stage.h>

#include <array>
#include <cmath>
#include <cstdlib>
#include <string_view>

namespace {

struct State {
  std::size_t rows;
  std::size_t width;
  float below;
};

// Invalid and lost pixels are NaN. A comparison with NaN is false, so they stay out of the mean.
void correct_row(const float* from, float* to, const State& state) {
  float sum = 0;
  float dark = 0;
  for (std::size_t x = 0; x < state.width; ++x) {
    if (from[x] < state.below) sum += from[x], ++dark;
  }
  for (std::size_t x = 0; x < state.width; ++x) to[x] = from[x] - (dark > 0 ? sum / dark : 0);
}

#ifdef __CUDACC__
constexpr unsigned kDevices = HEADRACE_STAGE_CPU | HEADRACE_STAGE_CUDA;

// Each row is processed by one warp.
__global__ void correct_rows(const float* from, float* to, State state) {
  from += blockIdx.x * state.width;
  to += blockIdx.x * state.width;
  float sum = 0;
  float dark = 0;
  for (std::size_t x = threadIdx.x; x < state.width; x += 32) {
    if (from[x] < state.below) sum += from[x], ++dark;
  }
  for (int reach = 16; reach > 0; reach /= 2) {
    sum += __shfl_xor_sync(~0U, sum, reach);
    dark += __shfl_xor_sync(~0U, dark, reach);
  }
  for (std::size_t x = threadIdx.x; x < state.width; x += 32)
    to[x] = from[x] - (dark > 0 ? sum / dark : 0);
}
#else
constexpr unsigned kDevices = HEADRACE_STAGE_CPU;
#endif

/// Returns the option `below`, or NaN if it is missing or is not a number.
float read_below(const headrace_setup* setup) {
  const char* const text = setup->values[0];
  char* end = nullptr;
  const float value = text != nullptr ? std::strtof(text, &end) : NAN;
  return end != text && *end == '\0' ? value : NAN;
}

const char* plan(const headrace_setup* setup, headrace_type* /*output*/) {
  if (setup->input->dtype != std::string_view("float32") || setup->input->axes != 2)
    return "common_mode takes [rows, columns] float32; convert or calibrate first";
  return std::isnan(read_below(setup)) ? "give it `options: {below: NUMBER}`" : nullptr;
}

const char* open_stage(const headrace_setup* setup, void** state) {
  *state = new State{setup->input->shape[0], setup->input->shape[1], read_below(setup)};
  return nullptr;
}

const char* process(void* opened, const headrace_batch* batch) {
  const State& state = *static_cast<const State*>(opened);
  const auto* from = static_cast<const float*>(batch->input);
  auto* to = static_cast<float*>(batch->output);
  const std::size_t rows = batch->count * state.rows;
#ifdef __CUDACC__
  if (batch->stream != nullptr) {
    correct_rows<<<static_cast<unsigned>(rows), 32, 0, batch->stream>>>(from, to, state);
    const cudaError_t status = cudaGetLastError();
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
  }
#endif
  for (std::size_t row = 0; row < rows; ++row)
    correct_row(from + row * state.width, to + row * state.width, state);
  return nullptr;
}

void close_stage(void* state) { delete static_cast<State*>(state); }

}  // namespace

const headrace_stage* headrace_plugin() {
  static constexpr std::array<const char*, 2> kOptions{"below", nullptr};
  static constexpr headrace_stage kStage{HEADRACE_STAGE_ABI, kDevices | HEADRACE_STAGE_KEEPS_PLACES,
                                         kOptions.data(),    plan,
                                         open_stage,         process,
                                         close_stage};
  return &kStage;
}
