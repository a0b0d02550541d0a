#include "transport/ucx/queue_sizes.hpp"

#include <ucs/sys/string.h>
#include <uct/api/uct.h>

#include <array>
#include <span>
#include <sstream>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace::ucx {
namespace {

using Sizes = std::map<std::string, std::string>;

constexpr std::size_t kLargestSize = 16 * kMiB;

/// UCX is asked, since the defaults vary with its version and several variables set each size.
void add_sizes(uct_component_h component, const char* transport, const char* prefix, Sizes& sizes) {
  uct_md_config_t* domain_config = nullptr;
  if (uct_md_config_read(component, nullptr, nullptr, &domain_config) != UCS_OK) return;
  const AtExit release_domain([&] { uct_config_release(domain_config); });
  uct_md_h domain = nullptr;
  if (uct_md_open(component, transport, domain_config, &domain) != UCS_OK) return;
  const AtExit close([&] { uct_md_close(domain); });
  uct_iface_config_t* config = nullptr;
  if (uct_md_iface_config_read(domain, transport, nullptr, nullptr, &config) != UCS_OK) return;
  const AtExit release([&] { uct_config_release(config); });
  for (const std::string key : {"FIFO_SIZE", "FIFO_ELEM_SIZE", "SEG_SIZE"}) {
    std::array<char, 32> value{};
    if (uct_config_get(config, ("MM_" + key).c_str(), value.data(), value.size()) == UCS_OK)
      sizes[prefix + key] = value.data();
  }
}

Sizes own_sizes() {
  const std::map<std::string, const char*> prefixes{
      {"posix", "POSIX_"}, {"sysv", "SYSV_"}, {"xpmem", "XPMEM_"}};
  Sizes sizes;
  uct_component_h* components = nullptr;
  unsigned count = 0;
  if (uct_query_components(&components, &count) != UCS_OK) return sizes;
  const AtExit release([&] { uct_release_component_list(components); });
  for (uct_component_h component : std::span(components, count)) {
    uct_component_attr_t attributes{};
    attributes.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME;
    if (uct_component_query(component, &attributes) != UCS_OK) continue;
    if (const auto found = prefixes.find(attributes.name); found != prefixes.end())
      add_sizes(component, attributes.name, found->second, sizes);
  }
  return sizes;
}

}  // namespace

std::string queue_sizes() {
  std::string text;
  for (const auto& [name, size] : own_sizes())
    text += fmt::format("{}{}={}", text.empty() ? "" : " ", name, size);
  return text;
}

Sizes queue_sizes_to_adopt(const std::string& relays) {
  const Sizes own = own_sizes();
  Sizes adopted;
  std::istringstream words(relays);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    const auto ours = own.find(word.substr(0, equals));
    const std::string size = word.substr(equals + 1);
    if (ours == own.end() || ours->second == size) continue;
    if (std::size_t value = 0;
        ucs_str_to_memunits(size.c_str(), &value) != UCS_OK || value > kLargestSize) {
      fail("the relay's UCX_{} is not a size of at most {}; lower it there", ours->first,
           format_size(kLargestSize));
    }
    adopted[ours->first] = size;
  }
  return adopted;
}

}  // namespace headrace::ucx
