#include "pattern/pattern.hpp"

#include <nlohmann/json.hpp>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr int kVersion = 1;

}  // namespace

std::string Pattern::to_json() const {
  return nlohmann::json{{"version", kVersion},
                        {"payload_bytes", payload_bytes},
                        {"header_bytes", header_bytes},
                        {"id_period", id_period},
                        {"big_endian", big_endian}}
      .dump();
}

Pattern Pattern::from_json(const std::string& text) {
  const auto json = nlohmann::json::parse(text);
  if (json.at("version") != kVersion || json.at("payload_bytes") == 0) {
    reject("the relay announces a test pattern that this version does not know");
  }
  return {json.at("payload_bytes"), json.at("header_bytes"), json.at("id_period"),
          json.at("big_endian")};
}

}  // namespace headrace
