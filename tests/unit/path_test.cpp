// Tests paths that would need special hardware, using descriptions taken from UCX's source code.
#include "transport/path/path.hpp"

#include <gmock/gmock.h>

#include "headrace/error.hpp"
#include "machine/cores.hpp"
#include "transport/path/path_diagnosis.hpp"

namespace headrace {
namespace {

using testing::HasSubstr;

protocol::Path probed(const std::string& memory, const std::string& words) {
  return path_from_probe("am_send(rndv) from " + memory + " length 2097152 " + words +
                         " 9.1 MB/s 2.00 us");
}

std::string read(const std::string& memory, const std::string& words) {
  const protocol::Path path = probed(memory, words);
  return path.transport + " " + std::string(name_of(path.movement)) + " " + describe(path.rails);
}

TEST(Path, OnlyCudaIpcAndRdmaCanBeZeroCopy) {
  EXPECT_EQ(read("cuda/GPU0", "zero-copy fenced write to remote cuda_ipc/cuda"),
            "cuda_ipc zero-copy cuda_ipc/cuda");
  EXPECT_EQ(read("host memory", "zero-copy fenced write to remote tcp/lo"), "tcp copied tcp/lo");
  EXPECT_EQ(read("cuda/GPU0", "fragmented copy-in copy-out sysv/memory"), "shm staged sysv/memory");
  EXPECT_EQ(read("cuda/GPU0",
                 "rendezvous cuda_copy, zero-copy read from remote, frag host rc_verbs/rxe0:1"),
            "rdma staged rc_verbs/rxe0:1");
  EXPECT_EQ(read("host memory", "software emulation srd/rdmap0:1"), "rdma emulated srd/rdmap0:1");
}

TEST(Path, ARailIsADeviceWhateverItsPaths) {
  EXPECT_EQ(read("host memory", "zero-copy rc_mlx5/mlx5_0:1 50% on path0 and 50% on path1"),
            "rdma zero-copy rc_mlx5/mlx5_0:1");
  EXPECT_EQ(read("host memory",
                 "zero-copy 30% on rc_mlx5/a:1/path0, 30% on rc_mlx5/a:1/path1 and 40% on "
                 "rc_mlx5/b:1/path0"),
            "rdma zero-copy rc_mlx5/a:1 60% + rc_mlx5/b:1 40%");
}

TEST(Path, ASendersAccountIsNoProofOfGpuDirectAtTheReceiver) {
  protocol::Capabilities end{"1.22.0", {}, {"rc_mlx5/a:1"}, {"a:1"}, true};
  for (const bool gpu_direct : {false, true}) {
    end.gpu_direct = gpu_direct;
    protocol::Path path =
        probed("host memory", "rendezvous zero-copy read from remote rc_mlx5/a:1");
    diagnose_path(path, {end, end, false, MemoryKind::pinned, MemoryKind::device});
    EXPECT_EQ(info_of(path).zero_copy(), gpu_direct);
    EXPECT_EQ(path.diagnosis.fix.starts_with("sudo modprobe nvidia-peermem"), !gpu_direct);
  }
}

TEST(Path, TwoOfFourRailsGetTheKeyThatUsesAll) {
  const protocol::Capabilities end{
      "1.22.0", {}, {"rc_mlx5/a", "rc_mlx5/b", "rc_mlx5/c", "rc_mlx5/d"}, {"a", "b", "c", "d"}};
  protocol::Path path = probed("host memory", "zero-copy 50% on rc_mlx5/a and 50% on rc_mlx5/b");
  diagnose_path(path, {end, end, false, MemoryKind::host, MemoryKind::host});
  EXPECT_THAT(path.diagnosis.fix, HasSubstr("output.rails=4"));
}

TEST(Path, RailsThatThePipelineLeavesOutAreNoFault) {
  const protocol::Capabilities consumer{"1.22.0", {}, {"rc_mlx5/a", "rc_mlx5/b"}, {"a", "b"}};
  protocol::Capabilities relay{"1.22.0", {}, {"rc_mlx5/a"}, {"a", "b"}};
  relay.devices = {"a"};
  protocol::Path path = probed("host memory", "zero-copy rc_mlx5/a");
  diagnose_path(path, {relay, consumer, false, MemoryKind::host, MemoryKind::host});
  EXPECT_EQ(path.diagnosis.id, "");

  relay.resources = {"tcp/eth0"};
  relay.devices = {"eth0"};
  path = probed("host memory", "zero-copy tcp/eth0");
  diagnose_path(path, {relay, consumer, false, MemoryKind::host, MemoryKind::host});
  EXPECT_THAT(path.diagnosis.cause, HasSubstr("output.devices names no RDMA port"));
}

TEST(Path, OldProtocolsShowALaneAndClaimNothing) {
  const protocol::Path path = path_from_probe(
      "{ send_am } send length 9 f() lane[0]:  1:rc_mlx5/a:1.0 md[1]  -> md[1]/ib/sysdev[255] am");
  EXPECT_EQ(describe(path.rails), "rc_mlx5/a:1");
  EXPECT_EQ(path.transport, "rdma");
  EXPECT_EQ(path.movement, Movement::copied);
}

TEST(Cores, AreWrittenAsTasksetTakesThem) {
  EXPECT_EQ(format_cores(parse_cores("9, 0-2,3,5-6")), "0-3,5-6,9");
  for (const char* text : {"", "3-1", "1,", "a", "0-99999", "-1"})
    EXPECT_THROW(parse_cores(text), InputError) << text;
}

}  // namespace
}  // namespace headrace
