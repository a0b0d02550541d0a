// The keys of `layout` that declare header fields, or name them.
#pragma once

#include "layout/layout.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Adds the fields of a `fields` section, which is the header's or that of each record.
void read_fields(const Setting& fields, bool in_record, LayoutSpec& spec);
Expression read_expression(const Setting& setting, const LayoutSpec& spec);
/// Returns the index of the field whose name is the setting's value. Packets must have that field.
std::size_t read_field_name(const Setting& name, const LayoutSpec& spec);
/// Reads a section that gives one or more values for each of some fields.
std::vector<LayoutSpec::Accept> read_field_values(const Setting& section, const LayoutSpec& spec);
void read_keep(const Setting& keep, LayoutSpec& spec);
void read_agree(const Setting& agree, LayoutSpec& spec);

}  // namespace headrace
