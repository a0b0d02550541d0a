#include "source/daqiri/daqiri_driver.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "core/fail.hpp"

namespace headrace {
namespace {

DaqiriDriver& load_daqiri_module() {
  std::error_code ignored;
  // From this code's own file, which is the library or a program that holds it.
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&load_daqiri_module), &own);
  auto folder = std::filesystem::path(own.dli_fname).parent_path();
  if (!std::string_view(own.dli_fname).ends_with(".so"))
    folder = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path() / "../lib";
  const auto module = (folder / "libheadrace_daqiri.so").lexically_normal();
  if (!std::filesystem::exists(module, ignored)) {
    reject(
        "this build has no DAQIRI. Install DAQIRI as a shared library, and build again with "
        "`daqiri_ROOT=PREFIX ./dev build`; or use an ethernet source, which needs nothing");
  }
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr int kOwnSymbolsFirst = 0;  // The sanitizers refuse it.
#else
  constexpr int kOwnSymbolsFirst = RTLD_DEEPBIND;
#endif
  void* const library = dlopen(module.c_str(), RTLD_NOW | RTLD_LOCAL | kOwnSymbolsFirst);
  void* const entry = library != nullptr ? dlsym(library, DaqiriDriver::kEntry) : nullptr;
  if (entry == nullptr) {
    reject(
        "cannot load DAQIRI: {}. It needs its libraries on LD_LIBRARY_PATH, and NVIDIA's driver or "
        "a link named libcuda.so.1 to the CUDA toolkit's stub",
        dlerror());  // NOLINT(concurrency-mt-unsafe): glibc keeps it for each thread.
  }
  return *reinterpret_cast<DaqiriDriver* (*)()>(entry)();
}

}  // namespace

DaqiriDriver& daqiri_driver() {
  static DaqiriDriver& driver = load_daqiri_module();
  return driver;
}

}  // namespace headrace
