#include "stream2/start_fields.hpp"

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "stream2/format.hpp"

namespace headrace::stream2 {
namespace {

enum class FieldType : std::uint8_t { real, whole, flag, text, date, names, vector, reals, axes };

constexpr std::array<std::pair<std::string_view, FieldType>, 24> kStartFields{{
    {"arm_date", FieldType::date},
    {"beam_center_x", FieldType::real},
    {"beam_center_y", FieldType::real},
    {"channels", FieldType::names},
    {"count_time", FieldType::real},
    {"countrate_correction_enabled", FieldType::flag},
    {"detector_description", FieldType::text},
    {"detector_serial_number", FieldType::text},
    {"detector_translation", FieldType::vector},
    {"flatfield_enabled", FieldType::flag},
    {"frame_time", FieldType::real},
    {"goniometer", FieldType::axes},
    {"incident_energy", FieldType::real},
    {"incident_wavelength", FieldType::real},
    {"pixel_mask_enabled", FieldType::flag},
    {"pixel_size_x", FieldType::real},
    {"pixel_size_y", FieldType::real},
    {"saturation_value", FieldType::whole},
    {"sensor_material", FieldType::text},
    {"sensor_thickness", FieldType::real},
    {"series_id", FieldType::whole},
    {"series_unique_id", FieldType::text},
    {"threshold_energy", FieldType::reals},
    {"virtual_pixel_interpolation_enabled", FieldType::flag},
}};

/// Changes the value in place, and returns whether it suits the type.
bool conform(nlohmann::json& value, FieldType type) {
  const auto all_conform = [&](FieldType inner) {
    for (nlohmann::json& item : value) {
      if (!conform(item, inner)) return false;
    }
    return true;
  };
  switch (type) {
    case FieldType::real:
      if (value.is_number()) value = value.get<double>();
      return value.is_number();
    case FieldType::whole:
      return value.is_number_unsigned();
    case FieldType::flag:
      return value.is_boolean();
    case FieldType::text:
      return value.is_string();
    case FieldType::date:
      return value.is_string() && parse_date(value.get<std::string>());
    case FieldType::names:
      return value.is_array() && !value.empty() && all_conform(FieldType::text);
    case FieldType::vector:
      return value.is_array() && value.size() == 3 && all_conform(FieldType::real);
    case FieldType::reals:
      return value.is_object() && all_conform(FieldType::real);
    case FieldType::axes:
      // Some senders say more of an axis than these two numbers.
      for (nlohmann::json& axis : value) {
        for (const char* key : {"start", "increment"}) {
          if (!axis.is_object() || (axis.contains(key) && !conform(axis[key], FieldType::real)))
            return false;
        }
      }
      return value.is_object();
  }
  return false;
}

}  // namespace

std::vector<std::string_view> start_field_names() {
  std::vector<std::string_view> names;
  names.reserve(kStartFields.size());
  for (const auto& field : kStartFields) names.push_back(field.first);
  return names;
}

std::optional<nlohmann::json> as_start_field(std::string_view name, const nlohmann::json& value) {
  for (const auto& [known, type] : kStartFields) {
    if (known != name) continue;
    if (nlohmann::json typed = value; conform(typed, type)) return std::make_optional(typed);
  }
  return std::nullopt;
}

}  // namespace headrace::stream2
