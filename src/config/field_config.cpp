#include "config/field_config.hpp"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/address.hpp"
#include "core/names.hpp"

namespace headrace {
namespace {

bool is_name(const std::string& text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) == 0 &&
         std::ranges::all_of(text,
                             [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

void read_field(const Setting& setting, LayoutSpec& spec) {
  const std::string& name = setting.key();
  if (!is_name(name))
    setting.refuse("a field's name has letters, digits and '_', and no digit first");
  if (const auto same = std::ranges::find(spec.fields, name, &Field::name);
      same <= spec.fields.begin() + LayoutSpec::kPort) {
    setting.refuse("this field is built in; choose another name");
  } else if (same != spec.fields.end()) {
    // The file's field hides Headrace's, which can therefore gain fields without breaking any file.
    same->name = "preset_" + name;
  }
  setting.allow({"at", "type", "shift", "bits", "skips_zero", "spead_item"});
  if (const Setting* item = setting.find("spead_item")) {
    if (!spec.code.has_spead_items) item->refuse("it needs `preset: spead`");
    setting.forbid({"at", "type", "shift", "bits", "skips_zero"},
                   "an item is found by its id; take its bits apart with `/` and `%`");
    spec.fields[spec.add(Field::coded(name, 48))].spead_item = item->count(1, 0x7fffff);
    return;
  }
  const auto at =
      static_cast<std::uint32_t>(setting.require("at", "0").count(0, kMaxDatagramBytes - 8));
  Field field = setting.require("type", "u16be").as([&](std::string_view type) {
    return Field::of_type(name, at, type);
  });
  if (const Setting* shift = setting.find("shift")) {
    field.shift = static_cast<std::uint32_t>(shift->count(0, field.bits - 1));
    field.bits -= field.shift;
  }
  if (const Setting* bits = setting.find("bits")) {
    field.bits = static_cast<std::uint32_t>(bits->count(1, field.bits));
  }
  if (const Setting* skips_zero = setting.find("skips_zero")) field.skips_zero = skips_zero->flag();
  spec.fields.push_back(field);
}

std::vector<std::string_view> field_names(const LayoutSpec& spec) {
  std::vector<std::string_view> names;
  names.reserve(spec.fields.size());
  for (const Field& field : spec.fields) names.emplace_back(field.name);
  return names;
}

std::size_t index_of(const Setting& name, const LayoutSpec& spec) {
  const std::vector<std::string_view> names = field_names(spec);
  const auto exact = std::ranges::find(names, name.text());
  return exact != names.end() ? static_cast<std::size_t>(exact - names.begin())
                              : name.as([&](std::string_view text) { return choose(text, names); });
}

void check_that_packets_have(const Field& field, const Setting& setting) {
  if (is_derived(field.rule))
    setting.refuse("that field is known only for a whole frame, so it can only be kept");
}

std::uint64_t read_value(const Setting& value, std::size_t field, const LayoutSpec& spec) {
  const std::uint64_t highest = spec.fields[field].highest();
  const bool is_host = field == LayoutSpec::kSender || field == LayoutSpec::kGroup;
  if (!is_host || value.text().find_first_of(".:") == std::string::npos)
    return value.count(0, highest);
  return host_number(value.as(Address::parse_host).host_bytes()) & highest;
}

void add_to_list(const Setting& item, std::size_t field, std::vector<std::size_t>& list) {
  if (std::ranges::count(list, field) > 0)
    item.refuse("it is listed twice; to keep a field in two ways, declare it under two names");
  if (list.size() == kMaxKeptFields)
    item.refuse(fmt::format("it may list {} fields", kMaxKeptFields));
  list.push_back(field);
}

}  // namespace

void read_fields(const Setting& fields, bool in_record, LayoutSpec& spec) {
  for (const Setting& field : fields.entries()) {
    if (++spec.declared_fields > kMaxDeclaredFields)
      field.refuse(fmt::format("a layout may have {} fields of its own", kMaxDeclaredFields));
    read_field(field, spec);
    spec.fields.back().in_record = in_record;
  }
}

Expression read_expression(const Setting& setting, const LayoutSpec& spec) {
  return setting.as([&](std::string_view text) { return Expression::parse(text, spec.fields); });
}

std::size_t read_field_name(const Setting& name, const LayoutSpec& spec) {
  const std::size_t field = index_of(name, spec);
  check_that_packets_have(spec.fields[field], name);
  return field;
}

std::vector<LayoutSpec::Accept> read_field_values(const Setting& section, const LayoutSpec& spec) {
  const std::vector<std::string_view> names = field_names(spec);
  section.allow(names);
  std::vector<LayoutSpec::Accept> rules;
  for (const Setting& entry : section.entries()) {
    const auto field =
        static_cast<std::size_t>(std::ranges::find(names, entry.key()) - names.begin());
    check_that_packets_have(spec.fields[field], entry);
    std::vector<std::uint64_t> values;
    for (const Setting& value : entry.items()) values.push_back(read_value(value, field, spec));
    if (values.empty()) entry.refuse("it has no value; give one, or remove the key");
    rules.push_back({field, values});
  }
  return rules;
}

void read_keep(const Setting& keep, LayoutSpec& spec) {
  // These are in the order of KeepRule.
  const std::vector<std::string_view> rules{"first", "last", "or", "min", "max"};
  spec.keep.clear();
  for (const Setting& item : keep.items()) {
    if (!item.has_keys()) {
      add_to_list(item, index_of(item, spec), spec.keep);
      continue;
    }
    item.allow(rules);
    for (const Setting& entry : item.entries()) {
      const std::size_t field = read_field_name(entry, spec);
      add_to_list(entry, field, spec.keep);
      spec.fields[field].rule =
          static_cast<KeepRule>(std::ranges::find(rules, entry.key()) - rules.begin());
    }
  }
}

void read_agree(const Setting& agree, LayoutSpec& spec) {
  std::vector<std::size_t> fields;
  for (const Setting& item : agree.items()) add_to_list(item, read_field_name(item, spec), fields);
  spec.agree.insert(spec.agree.end(), fields.begin(), fields.end());
}

}  // namespace headrace
