#include "source/daqiri/daqiri_driver.hpp"

#include <dlfcn.h>

#include <filesystem>
#include <optional>
#include <vector>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// If this code is in a shared library, the module is beside that library, or in lib/ beside it for
/// the Python package. If it is in a program, the module is in the lib/ beside the program's bin/.
std::optional<std::filesystem::path> find_daqiri_module() {
  Dl_info own{};
  dladdr(reinterpret_cast<void*>(&find_daqiri_module), &own);
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path();
  std::vector<std::filesystem::path> folders{program / "../lib"};
  // For code in a program, dladdr returns argv[0], which need not be a path.
  if (const auto file = std::filesystem::path(own.dli_fname);
      file.filename().string().find(".so") != std::string::npos)
    folders = {file.parent_path(), file.parent_path() / "lib"};
  for (const auto& folder : folders) {
    auto module = (folder / "libheadrace_daqiri.so").lexically_normal();
    if (std::filesystem::exists(module, ignored)) return module;
  }
  return std::nullopt;
}

DaqiriDriver& load_daqiri_module() {
  const auto module = find_daqiri_module();
  if (!module) {
    reject(
        "this build has no DAQIRI. Install DAQIRI as a shared library, and build again with "
        "`daqiri_ROOT=PREFIX ./dev build`; or use an ethernet source, which needs nothing");
  }
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  constexpr int kOwnSymbolsFirst = 0;  // The sanitizers refuse RTLD_DEEPBIND.
#else
  constexpr int kOwnSymbolsFirst = RTLD_DEEPBIND;
#endif
  void* const library = dlopen(module->c_str(), RTLD_NOW | RTLD_LOCAL | kOwnSymbolsFirst);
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
