#include "core/fail.hpp"
#include "core/units.hpp"
#include "relay/plan.hpp"
#include "source/network_checks.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/ucx/capabilities.hpp"

namespace headrace::doctor {
namespace {

void check_output(const Machine& machine, const Config& config, const Address& listen,
                  const Plan& plan, Findings& findings) {
  check_address("output.listen", listen, SOCK_STREAM, findings);
  if (!listen.is_loopback() && config.token.empty()) {
    findings.push_back(
        {"pipeline-token", Level::warning,
         fmt::format("Anyone who can reach {} can read the stream", listen.text()),
         "[ -s token ] || openssl rand -hex 32 > token  # and set output.token_file: token"});
  }
  if (!machine.ucx) return;
  const protocol::Capabilities ucx =
      config.devices.empty() ? *machine.ucx : own_capabilities(config.devices);
  if (plan.pool_memory == MemoryKind::device && !ucx.cuda) {
    findings.push_back({"pipeline-memory", Level::error,
                        "The pool is device memory, which this UCX cannot move",
                        "headrace run --set output.memory=pinned ..."});
  }
  if (plan.pool_memory == MemoryKind::device && !listen.is_loopback())
    check_bar1(machine, "pipeline-bar1", "the pool", plan.pool_bytes, findings);
  const std::size_t ports = listen.is_loopback() ? 0 : devices_of(ucx, "rdma").size();
  if (config.require == Require::rdma && ports == 0) {
    findings.push_back(
        {"pipeline-require", Level::error,
         fmt::format("output.require is rdma, but UCX has no RDMA port for {}, so every consumer "
                     "would be refused",
                     listen.text()),
         "headrace run --set output.require=null ...  # or see rdma-port and ucx-verbs"});
  }
  if (config.require == Require::zero_copy && ports > 0 && has_only_efa(ucx)) {
    findings.push_back({"pipeline-require", Level::warning,
                        "output.require is zero-copy, which EFA cannot meet, so consumers on other "
                        "machines would be refused",
                        "headrace run --set output.require=null ..."});
  }
  if (config.rails > std::max<std::size_t>(ports, 1)) {
    findings.push_back(
        {"pipeline-rails", Level::warning,
         fmt::format("output.rails is {}, but UCX has {} RDMA ports", config.rails, ports),
         "rdma link show"});
  }
}

}  // namespace

void check_pipeline(const Machine& machine, const Config& config, Findings& findings) try {
  if (config.source) config.source->diagnose(config.pattern.get(), findings);
  const Plan plan(config);
  findings.push_back(
      {"pipeline-memory", Level::ok,
       fmt::format("There is room for a pool of {} in {} memory, and for {} of packet rings",
                   format_size(plan.pool_bytes), name_of(plan.pool_memory),
                   format_size(plan.all_ring_bytes))});
  const CpuAffinity& affinity = plan.affinity;
  if (affinity.warning.empty()) {
    findings.push_back({"pipeline-placement", Level::ok,
                        fmt::format("The relay would run on cores {} ({})",
                                    format_cores(affinity.cores), affinity.reason)});
  } else {
    findings.push_back({"pipeline-placement", Level::warning, affinity.warning,
                        "lstopo  # shows which devices share a socket"});
  }
  if (config.listen) check_output(machine, config, *config.listen, plan, findings);
} catch (const Error& error) {
  findings.push_back({"pipeline", Level::error, error.what(),
                      fmt::format("headrace run --check '{}'  # run this after correcting the file",
                                  config.file.string())});
}

}  // namespace headrace::doctor
