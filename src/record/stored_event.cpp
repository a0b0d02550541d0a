#include "record/stored_event.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "record/recorded_stream.hpp"

namespace headrace {

std::string StoredEvent::json() const {
  return fmt::format(R"({{"index":{},"relay":{},{})", index, relay, event.json().substr(1));
}

StoredEvent StoredEvent::of(const nlohmann::ordered_json& object) {
  return {count_of(object.at("index")), count_of(object.at("relay")),
          StreamEvent::parse(object.dump())};
}

}  // namespace headrace
