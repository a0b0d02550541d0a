// Tests paths that would need special hardware, using descriptions taken from UCX's source code.
#include "transport/path/path.hpp"

#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "headrace/error.hpp"
#include "machine/cores.hpp"
#include "machine/pci.hpp"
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
  EXPECT_EQ(read("host memory",
                 "zero-copy read from remote rc_mlx5/mlx5_0:1 50% on path0 and 50% on path1"),
            "rdma zero-copy rc_mlx5/mlx5_0:1");
  EXPECT_EQ(read("host memory",
                 "zero-copy read from remote 30% on rc_mlx5/a:1/path0, 30% on rc_mlx5/a:1/path1 "
                 "and 40% on "
                 "rc_mlx5/b:1/path0"),
            "rdma zero-copy rc_mlx5/a:1 60% + rc_mlx5/b:1 40%");
}

TEST(Path, ASendersAccountIsNoProofOfGpuDirectAtTheReceiver) {
  protocol::Capabilities end{"1.22.0", {}, {"rc_mlx5/a:1"}, {"a:1"}, true};
  for (const bool gpu_direct : {false, true}) {
    end.gpu_direct = gpu_direct;
    for (const std::string words :
         {"rendezvous zero-copy read from remote", "zero-copy flushed write to remote"}) {
      protocol::Path path = probed("host memory", words + " rc_mlx5/a:1");
      diagnose_path(path, {end, end, false, MemoryKind::pinned, MemoryKind::device});
      EXPECT_EQ(info_of(path).zero_copy(), gpu_direct) << words;
      EXPECT_EQ(path.diagnosis.fix.starts_with("sudo modprobe nvidia-peermem"), !gpu_direct);
    }
  }
}

protocol::Path diagnosed(const std::string& words, const protocol::Capabilities& relay,
                         const protocol::Capabilities& consumer,
                         MemoryKind into = MemoryKind::host) {
  protocol::Path path = probed("host memory", words);
  path.why_copy = "it is remote";
  diagnose_path(path, {relay, consumer, false, MemoryKind::host, into});
  return path;
}

TEST(Path, AConsumerThatIsToldToStageIsNotZeroCopy) {
  const protocol::Capabilities relay{"1.22.0", {}, {"rc_mlx5/a:1"}, {"a:1"}, true, true};
  protocol::Capabilities consumer = relay;
  consumer.variables = {{"UCX_RNDV_SCHEME", "put_ppln"}};
  const protocol::Path path =
      diagnosed("zero-copy write to remote rc_mlx5/a:1", relay, consumer, MemoryKind::device);
  EXPECT_EQ(path.movement, Movement::staged);
  EXPECT_THAT(path.diagnosis.fix, HasSubstr("unset UCX_RNDV_SCHEME"));
}

TEST(Path, MessagesOverRdmaAreCopiesWhateverUcxCallsThem) {
  for (const auto& [lane, cause] : {std::pair<std::string, std::string>{"srd/a:1", "EFA"},
                                    {"ud_verbs/a:1", "no transport that reads or writes"},
                                    {"rc_mlx5/a:1", "small batches"}}) {
    const protocol::Capabilities end{"1.22.0", {}, {lane}, {"a:1"}};
    for (const std::string words : {"zero-copy ", "rendezvous zero-copy "}) {
      const protocol::Path path = diagnosed(words + lane, end, end);
      EXPECT_EQ(path.movement, Movement::copied);
      EXPECT_THAT(shortfall(path, Require::zero_copy).value_or(""), HasSubstr(cause));
      EXPECT_FALSE(shortfall(path, Require::rdma));
    }
  }
}

protocol::Capabilities with_efa(std::vector<protocol::Variable> variables = {}) {
  return {"1.22.0", std::move(variables), {"tcp/eth0", "ud_verbs/a:1", "srd/a:1"}, {"a:1"}, true};
}

TEST(Path, OverEfaNeitherGpuDirectNorASchemeIsOfferedAsACure) {
  protocol::Capabilities end = with_efa({{"UCX_RNDV_SCHEME", "am"}});
  EXPECT_THAT(diagnosed("zero-copy srd/a:1", end, end).diagnosis.cause, HasSubstr("over EFA"));
  for (const bool gpu_direct : {false, true}) {
    end.gpu_direct = gpu_direct;
    for (const auto& [into, fix] : {std::pair{MemoryKind::device, "--memory pinned"},
                                    {MemoryKind::host, "output.memory=pinned"}}) {
      protocol::Path path = probed("cuda/GPU0", "rendezvous zero-copy srd/a:1");
      diagnose_path(path, {end, end, false, MemoryKind::device, into});
      EXPECT_EQ(path.movement, Movement::staged);
      EXPECT_THAT(path.diagnosis.cause, HasSubstr("over EFA"));
      EXPECT_THAT(path.diagnosis.fix, HasSubstr(fix));
    }
  }
}

TEST(Path, TcpBetweenTwoEfasIsNotBlamedOnRoutes) {
  const std::string words = "zero-copy fenced write to remote tcp/eth0";
  const protocol::PathDiagnosis diagnosis = diagnosed(words, with_efa(), with_efa()).diagnosis;
  EXPECT_THAT(diagnosis.cause, HasSubstr("may prefer TCP"));
  EXPECT_THAT(diagnosis.fix, HasSubstr("export UCX_RNDV_SCHEME=am"));
  const protocol::Capabilities told = with_efa({{"UCX_RNDV_SCHEME", "am"}});
  EXPECT_THAT(diagnosed(words, told, told).diagnosis.cause, HasSubstr("does not connect them"));
}

TEST(Path, APutThatTheNicCarriesIsZeroCopy) {
  EXPECT_EQ(path_from_probe("{cpml|proto_send} put from host memory length 9 zero-copy rc_mlx5/a:1")
                .movement,
            Movement::zero_copy);
}

protocol::Capabilities with_ports(std::vector<protocol::PortFacts> ports) {
  protocol::Capabilities end{.ucx_version = "1.22.0", .ports = std::move(ports)};
  for (const protocol::PortFacts& port : end.ports) {
    end.resources.push_back("rc_mlx5/" + port.name);
    end.rdma_ports.push_back(port.name);
  }
  return end;
}

TEST(Path, SlowPortsAndThoseOfOtherGpusAreNotIdleRails) {
  const auto mixed = with_ports({{"a", 400'000}, {"b", 25'000}});
  EXPECT_EQ(diagnosed("zero-copy read from remote rc_mlx5/a", mixed, mixed).diagnosis.id, "");
  std::vector<protocol::PortFacts> eight;
  for (char name = 'a'; name <= 'h'; ++name) eight.push_back({{name}, 400'000});
  protocol::Capabilities many = with_ports(eight);
  const std::string two = "zero-copy read from remote 50% on rc_mlx5/a and 50% on rc_mlx5/b";
  EXPECT_EQ(diagnosed(two, many, many).diagnosis.id, "");
  many.rails = 4;
  EXPECT_EQ(diagnosed(two, many, many).diagnosis.id, "idle-rails");
}

TEST(Path, LocalSubnetsAreAdvisedOnlyForRocePortsInPairs) {
  const auto roce = [](const char* one, const char* other) {
    return with_ports({{"a", 100'000, {one}}, {"b", 100'000, {other}}});
  };
  const auto advised = [](const protocol::Capabilities& relay,
                          const protocol::Capabilities& consumer) {
    const protocol::Path path = diagnosed("zero-copy read from remote rc_mlx5/a", relay, consumer);
    EXPECT_EQ(path.diagnosis.id, "idle-rails");
    return path.diagnosis.fix.find("LOCAL_SUBNET") != std::string::npos;
  };
  const auto paired = roce("10.0.0.0/24", "10.0.1.0/24");
  const auto flat = roce("10.0.0.0/24", "10.0.0.0/24");
  const auto infiniband = with_ports({{"a", 100'000}, {"b", 100'000}});
  EXPECT_TRUE(advised(paired, paired));
  EXPECT_FALSE(advised(paired, roce("10.1.0.0/24", "10.1.1.0/24")));
  EXPECT_FALSE(advised(flat, flat));
  EXPECT_FALSE(advised(infiniband, infiniband));
}

TEST(Path, PortsReachThePeerWithTheGreeting) {
  const auto end = with_ports({{"a", 100'000, {"10.0.0.0/24"}}});
  const auto join = protocol::decode(protocol::encode(protocol::Join{.capabilities = end}));
  EXPECT_EQ(std::get<protocol::Join>(join).capabilities.ports, end.ports);
  const auto welcome = protocol::decode(protocol::encode(protocol::Welcome{.capabilities = end}));
  EXPECT_EQ(std::get<protocol::Welcome>(welcome).capabilities.ports, end.ports);
}

TEST(Pci, TheLargestBarIsNotOneOfAVirtualFunction) {
  const std::filesystem::path device =
      std::filesystem::path(testing::TempDir()) / ("pci-" + std::to_string(getpid()));
  std::filesystem::create_directory(device);
  EXPECT_EQ(largest_bar(device), 0);
  std::ofstream(device / "resource")
      << "0x00000000f6000000 0x00000000f6ffffff 0x0000000000040200\n"
         "0x00000038e0000000 0x00000038efffffff 0x000000000014220c\n"
         "0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n0x0 0x0 0x0\n"
         "0x0000004000000000 0x0000004fffffffff 0x000000000014220c\n";
  EXPECT_EQ(largest_bar(device), 256U << 20U);
  std::filesystem::remove_all(device);
}

TEST(Path, TwoOfFourRailsGetTheKeyThatUsesAll) {
  const protocol::Capabilities end{
      "1.22.0", {}, {"rc_mlx5/a", "rc_mlx5/b", "rc_mlx5/c", "rc_mlx5/d"}, {"a", "b", "c", "d"}};
  protocol::Path path =
      probed("host memory", "zero-copy read from remote 50% on rc_mlx5/a and 50% on rc_mlx5/b");
  diagnose_path(path, {end, end, false, MemoryKind::host, MemoryKind::host});
  EXPECT_THAT(path.diagnosis.fix, HasSubstr("output.rails=4"));
}

TEST(Path, RailsThatThePipelineLeavesOutAreNoFault) {
  const protocol::Capabilities consumer{"1.22.0", {}, {"rc_mlx5/a", "rc_mlx5/b"}, {"a", "b"}};
  protocol::Capabilities relay{"1.22.0", {}, {"rc_mlx5/a"}, {"a", "b"}};
  relay.devices = {"a"};
  protocol::Path path = probed("host memory", "zero-copy read from remote rc_mlx5/a");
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
