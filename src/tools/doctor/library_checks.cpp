// Looks for every libucp that is loaded, or that a program on this machine could load.
#include <dlfcn.h>
#include <fmt/ranges.h>
#include <link.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <set>

#include "core/at_exit.hpp"
#include "machine/network.hpp"
#include "tools/doctor/findings.hpp"

namespace headrace::doctor {
namespace {

namespace fs = std::filesystem;
using Paths = std::set<fs::path>;

/// Wheels rename their copies, as in libucp-1a2b3c.so.0.
void add_if_ucp(const fs::path& file, Paths& paths) {
  const std::string name = file.filename();
  std::error_code error;
  const fs::path real = fs::canonical(file, error);
  if (!error && (name.starts_with("libucp.") || name.starts_with("libucp-")) &&
      name.find(".so") != std::string::npos) {
    paths.insert(real);
  }
}

Paths loaded() {
  Paths paths;
  dl_iterate_phdr(
      [](dl_phdr_info* object, std::size_t, void* found) {
        add_if_ucp(object->dlpi_name, *static_cast<Paths*>(found));
        return 0;
      },
      &paths);
  return paths;
}

/// Returns the folders of the run path, LD_LIBRARY_PATH, the loader's defaults and ld.so.conf.d.
std::vector<fs::path> loader_folders() {
  std::vector<fs::path> folders;
  void* program = dlopen(nullptr, RTLD_LAZY);
  const AtExit close([&] { dlclose(program); });
  if (Dl_serinfo size{}; dlinfo(program, RTLD_DI_SERINFOSIZE, &size) == 0) {
    std::vector<Dl_serinfo> room(size.dls_size / sizeof(Dl_serinfo) + 1, size);
    dlinfo(program, RTLD_DI_SERINFO, room.data());
    const Dl_serpath* const paths = room.front().dls_serpath;
    for (unsigned i = 0; i < size.dls_cnt; ++i) folders.emplace_back(paths[i].dls_name);
  }
  for (const fs::path& file : entries_of("/etc/ld.so.conf.d")) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines, line);) {
      if (line.starts_with('/')) folders.emplace_back(line);
    }
  }
  return folders;
}

void add_python_folders(std::vector<fs::path>& folders) {
  for (const char* variable : {"CONDA_PREFIX", "VIRTUAL_ENV"}) {
    const char* prefix = secure_getenv(variable);
    if (prefix == nullptr) continue;
    folders.push_back(fs::path(prefix) / "lib");
    for (const fs::path& python : entries_of(fs::path(prefix) / "lib")) {
      for (const fs::path& package : entries_of(python / "site-packages")) {
        folders.push_back(package.extension() == ".libs" ? package : package / "lib");
        folders.push_back(package / "ucx");
      }
    }
  }
}

bool is_renamed(const fs::path& library) {
  return library.filename().string().starts_with("libucp-");
}

bool comes_first(const fs::path& library) {
  const char* variable = secure_getenv("LD_LIBRARY_PATH");
  const std::string folders = variable == nullptr ? "" : variable;
  std::error_code ignored;
  return fs::equivalent(folders.substr(0, folders.find(':')), library.parent_path(), ignored);
}

std::string listed(const Paths& paths) {
  std::string text;
  for (const fs::path& path : paths) text += (text.empty() ? "" : ", ") + path.string();
  return text;
}

}  // namespace

void check_libraries(Findings& findings) {
  const Paths ours = loaded();
  std::vector<fs::path> folders = loader_folders();
  add_python_folders(folders);
  Paths others;
  for (const fs::path& folder : folders) {
    for (const fs::path& file : entries_of(folder)) add_if_ucp(file, others);
  }
  std::erase_if(others, [&](const fs::path& path) { return ours.contains(path); });

  if (ours.size() > 1) {
    findings.push_back(
        {"libucp", Level::error,
         fmt::format("{} copies of libucp are loaded, and calls may go to either: {}", ours.size(),
                     listed(ours)),
         "unset LD_PRELOAD"});
  } else if (others.empty() || ours.empty()) {
    findings.push_back({"libucp", Level::ok, "The only libucp is " + listed(ours)});
  } else if (const auto renamed = std::ranges::find_if(others, is_renamed);
             renamed != others.end()) {
    findings.push_back(
        {"libucp", Level::warning,
         fmt::format("Headrace uses {}, but a Python module brings {} and loads it by that name",
                     listed(ours), renamed->string()),
         fmt::format("pip uninstall {}  # or keep it out of Headrace's processes",
                     renamed->parent_path().stem().string())});
  } else if (comes_first(*ours.begin())) {
    findings.push_back(
        {"libucp", Level::ok,
         fmt::format("LD_LIBRARY_PATH puts {} before {}", listed(ours), listed(others))});
  } else {
    findings.push_back(
        {"libucp", Level::warning,
         fmt::format("Headrace uses {}, but another program or Python module may load {}",
                     listed(ours), listed(others)),
         fmt::format("export LD_LIBRARY_PATH={}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}  # or "
                     "uninstall the others",
                     ours.begin()->parent_path().string())});
  }
}

}  // namespace headrace::doctor
