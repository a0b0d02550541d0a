#include "transport/ucx/capabilities.hpp"

#include <uct/api/uct.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "machine/interfaces.hpp"
#include "machine/network.hpp"
#include "memory/gpu.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace {
namespace {

bool registers_device_memory(uct_component_h component, const char* domain) {
  uct_md_config_t* config = nullptr;
  if (uct_md_config_read(component, nullptr, nullptr, &config) != UCS_OK) return false;
  const AtExit release([&] { uct_config_release(config); });
  uct_md_h opened = nullptr;
  if (uct_md_open(component, domain, config, &opened) != UCS_OK) return false;
  const AtExit close([&] { uct_md_close(opened); });
  uct_md_attr_t attributes{};
  if (uct_md_query(opened, &attributes) != UCS_OK) return false;
#if UCP_API_VERSION >= UCP_VERSION(1, 14)
  if ((attributes.cap.flags & UCT_MD_FLAG_REG_DMABUF) != 0 && gpu::exports_dma_buf()) return true;
#endif
  return (attributes.cap.reg_mem_types >> UCS_MEMORY_TYPE_CUDA & 1U) != 0;
}

bool has_gpu_direct() {
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return false;
  const AtExit release([&] { uct_release_component_list(components); });
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask =
        UCT_COMPONENT_ATTR_FIELD_NAME | UCT_COMPONENT_ATTR_FIELD_MD_RESOURCE_COUNT;
    if (uct_component_query(component, &attributes) != UCS_OK ||
        std::string_view(attributes.name) != "ib") {
      continue;
    }
    std::vector<uct_md_resource_desc_t> domains(attributes.md_resource_count);
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_MD_RESOURCES;
    attributes.md_resources = domains.data();
    return uct_component_query(component, &attributes) == UCS_OK &&
           std::ranges::any_of(domains, [&](const uct_md_resource_desc_t& domain) {
             return registers_device_memory(component, domain.md_name);
           });
  }
  return false;
}

protocol::PortFacts facts_of(const RdmaPort& port) {
  // The kernel writes a rate as in "100 Gb/sec (4X EDR)".
  protocol::PortFacts facts{
      port.name, static_cast<std::uint32_t>(1000 * std::strtod(port.rate.c_str(), nullptr))};
  for (const InterfaceAddress& address : interface_addresses()) {
    if (address.name == port.interface) facts.subnets.push_back(address.subnet);
  }
  return facts;
}

}  // namespace

protocol::Capabilities capabilities_of(const ucx::Context& context) {
  protocol::Capabilities capabilities{ucp_get_version_string(), own_variables(),
                                      context.resources()};
  for (const RdmaPort& port : rdma_ports()) {
    if (!port.active) continue;
    capabilities.rdma_ports.push_back(port.name);
    capabilities.ports.push_back(facts_of(port));
  }
  capabilities.cuda = context.supports(MemoryKind::device);
  capabilities.gpu_direct =
      capabilities.cuda && !devices_of(capabilities, "rdma").empty() && has_gpu_direct();
  capabilities.rails = context.network().rails;
  capabilities.devices = context.network().devices;
  capabilities.user = geteuid();
  return capabilities;
}

std::string_view family_of(std::string_view ucx_transport) {
  const auto among = [&](std::initializer_list<std::string_view> names) {
    return std::ranges::count(names, ucx_transport) > 0;
  };
  if (among({"rc_verbs", "rc_mlx5", "dc_mlx5", "ud_verbs", "ud_mlx5", "srd"})) return "rdma";
  if (among({"sysv", "posix", "cma", "xpmem", "knem"})) return "shm";
  if (ucx_transport == "cuda_ipc") return "cuda_ipc";
  return ucx_transport == "tcp" ? "tcp" : "";
}

std::vector<std::string> devices_of(const protocol::Capabilities& capabilities,
                                    std::string_view family) {
  std::vector<std::string> devices;
  for (const std::string& resource : capabilities.resources) {
    const std::size_t slash = resource.find('/');
    const std::string device = resource.substr(slash + 1);
    if (family_of(resource.substr(0, slash)) == family &&
        std::ranges::count(devices, device) == 0) {
      devices.push_back(device);
    }
  }
  return devices;
}

bool has_transport(const protocol::Capabilities& capabilities, std::string_view prefix) {
  return std::ranges::any_of(capabilities.resources, [&](const std::string& resource) {
    return resource.starts_with(prefix);
  });
}

bool has_only_efa(const protocol::Capabilities& capabilities) {
  return has_transport(capabilities, "srd") && !has_transport(capabilities, "rc_") &&
         !has_transport(capabilities, "dc_");
}

std::optional<Obstacle> why_unreachable(const protocol::Capabilities& capabilities) {
  if (!devices_of(capabilities, "tcp").empty() || !devices_of(capabilities, "rdma").empty())
    return std::nullopt;
  const std::string symptom = "UCX has neither TCP nor RDMA here, so nothing can connect";
  std::vector<protocol::Variable> suspects = capabilities.variables;
  std::erase_if(suspects, [](const protocol::Variable& variable) {
    return variable.name != "UCX_TLS" && variable.name != "UCX_NET_DEVICES";
  });
  if (suspects.empty()) return Obstacle{symptom, "ip -brief link  # is an interface up?"};
  return Obstacle{fmt::format("{}: it has {}", symptom, describe(suspects)), removal_of(suspects)};
}

void require_reachable(const ucx::Context& context) {
  if (const auto obstacle =
          why_unreachable({.variables = own_variables(), .resources = context.resources()})) {
    reject("{}. Try: {}", obstacle->cause, obstacle->fix);
  }
}

bool is_at_least(const protocol::Capabilities& capabilities, unsigned minor_version) {
  const std::string& version = capabilities.ucx_version;
  return !version.starts_with("1.") || std::strtoul(&version[2], nullptr, 10) >= minor_version;
}

}  // namespace headrace
