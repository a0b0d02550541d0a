#include "core/usable_memory.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>

#include "core/at_exit.hpp"

namespace headrace {
namespace {

TEST(UsableMemory, IsTheLowestLimitOfTheCgroupAndThoseAboveIt) {
  const std::filesystem::path root = testing::TempDir() + "cgroups-" + std::to_string(getpid());
  const AtExit tidy([&] { std::filesystem::remove_all(root); });
  const auto write = [&](const char* name, const char* text) {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  };
  const std::size_t installed = usable_memory(root);
  write("proc/self/cgroup", "0::/slurm/job/step");
  write("sys/fs/cgroup/slurm/job/step/memory.max", "max");
  EXPECT_EQ(usable_memory(root), installed);
  write("sys/fs/cgroup/slurm/job/memory.max", "5000");
  write("sys/fs/cgroup/slurm/memory.max", "9000");
  EXPECT_EQ(usable_memory(root), 5000);
  // A container of version 1 sees its own group as the root.
  write("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "7000");
  EXPECT_EQ(usable_memory(root), 7000);
}

}  // namespace
}  // namespace headrace
