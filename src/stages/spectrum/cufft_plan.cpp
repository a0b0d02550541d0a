#include "stages/spectrum/cufft_plan.hpp"

#include <cuda_runtime_api.h>
#include <cufft.h>
#include <dlfcn.h>

#include "core/fail.hpp"

namespace headrace::cuda {
namespace {

void* open_cufft() {
  const std::string name = fmt::format("libcufft.so.{}", CUFFT_VER_MAJOR);
  if (void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL)) return library;
  const std::string why = dlerror();  // NOLINT(concurrency-mt-unsafe): its state is thread-local.
  if (void* library = dlopen(("/usr/local/cuda/lib64/" + name).c_str(), RTLD_NOW | RTLD_LOCAL))
    return library;
  reject(
      "spectra on a GPU need cuFFT: {}. Install cuFFT for CUDA {}, or put its folder on "
      "LD_LIBRARY_PATH, "
      "or set compute.device: cpu",
      why, CUDART_VERSION / 1000);
}

struct Cufft {
  template <typename Function>
  Function* find(const char* name) const {
    void* const symbol = dlsym(library, name);
    if (symbol == nullptr) reject("this cuFFT has no {}; reinstall it", name);
    return reinterpret_cast<Function*>(symbol);
  }

  void* library = open_cufft();
  decltype(&cufftPlan1d) plan = find<decltype(cufftPlan1d)>("cufftPlan1d");
  decltype(&cufftSetStream) set_stream = find<decltype(cufftSetStream)>("cufftSetStream");
  decltype(&cufftExecC2C) from_complex = find<decltype(cufftExecC2C)>("cufftExecC2C");
  decltype(&cufftExecR2C) from_real = find<decltype(cufftExecR2C)>("cufftExecR2C");
  decltype(&cufftDestroy) destroy = find<decltype(cufftDestroy)>("cufftDestroy");
};

const Cufft& cufft() {
  static const Cufft loaded;
  return loaded;
}

}  // namespace

void require_cufft() { cufft(); }

CufftPlan::CufftPlan(std::uint32_t size, bool complex, std::uint32_t segments, CUstream_st* stream)
    : complex_(complex) {
  cufftResult status = cufft().plan(&handle_, static_cast<int>(size),
                                    complex ? CUFFT_C2C : CUFFT_R2C, static_cast<int>(segments));
  if (status == CUFFT_SUCCESS) {
    owner_.reset(&handle_, [destroy = cufft().destroy](const int* handle) { destroy(*handle); });
    status = cufft().set_stream(handle_, stream);
  }
  if (status != CUFFT_SUCCESS) {
    reject("cuFFT cannot plan {} transforms of {} (status {}); lower compute.batch", segments, size,
           static_cast<int>(status));
  }
}

void CufftPlan::run(float* from, float* to) const {
  auto* const bins = reinterpret_cast<cufftComplex*>(to);
  const cufftResult status =
      complex_ ? cufft().from_complex(handle_, reinterpret_cast<cufftComplex*>(from), bins,
                                      CUFFT_FORWARD)
               : cufft().from_real(handle_, from, bins);
  if (status != CUFFT_SUCCESS) fail("cuFFT failed with status {}", static_cast<int>(status));
}

}  // namespace headrace::cuda
