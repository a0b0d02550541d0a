#include "record/record_options.hpp"

#include "core/fail.hpp"

namespace headrace {

RecordOptions RecordOptions::read(const Setting& record, const std::filesystem::path&) {
  record.allow({"history"});
  return {};
}

}  // namespace headrace
