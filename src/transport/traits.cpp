#include "transport/traits.hpp"

#include <uct/api/uct.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <span>

#include "core/at_exit.hpp"
#include "machine/network.hpp"
#include "memory/gpu.hpp"
#include "transport/ucx.hpp"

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

}  // namespace

protocol::Traits traits_of(const ucx::Context& context) {
  protocol::Traits traits{ucp_get_version_string(), {}, context.resources()};
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("UCX_")) traits.variables.emplace_back(*entry);
  }
  for (const RdmaPort& port : rdma_ports()) {
    if (port.active) traits.rdma_ports.push_back(port.name);
  }
  traits.cuda = context.supports(MemoryKind::device);
  traits.gpu_direct = traits.cuda && !devices_of(traits, "rdma").empty() && has_gpu_direct();
  traits.rails = context.network().rails;
  return traits;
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

std::vector<std::string> devices_of(const protocol::Traits& traits, std::string_view family) {
  std::vector<std::string> devices;
  for (const std::string& resource : traits.resources) {
    const std::size_t slash = resource.find('/');
    const std::string device = resource.substr(slash + 1);
    if (family_of(resource.substr(0, slash)) == family &&
        std::ranges::count(devices, device) == 0) {
      devices.push_back(device);
    }
  }
  return devices;
}

std::string variable_of(const protocol::Traits& traits,
                        std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (const std::string& variable : traits.variables) {
      if (variable.substr(0, variable.find('=')) == name) return variable;
    }
  }
  return {};
}

bool is_at_least(const protocol::Traits& traits, unsigned minor_version) {
  const std::string& version = traits.ucx_version;
  return !version.starts_with("1.") || std::strtoul(&version[2], nullptr, 10) >= minor_version;
}

}  // namespace headrace
