#include "presets/gvsp/pixel_format.hpp"

#include <fmt/format.h>

#include <array>

namespace headrace::gvsp {
namespace {

struct NamedFormat {
  std::uint32_t code;
  std::string_view name;
  unsigned sample_bits;
  /// The names that take the place of `{}` in a family of formats, whose codes are `step` apart.
  std::array<std::string_view, 4> variants{""};
  std::uint32_t step = 1;
};

constexpr std::array<std::string_view, 4> kBayer{"GR", "RG", "GB", "BG"};
constexpr std::array<std::string_view, 4> kBayerByName{"BG", "GB", "GR", "RG"};
constexpr std::array<std::string_view, 4> kColours{"RGB", "BGR"};
constexpr std::array<std::string_view, 4> kAxes{"A", "B", "C"};
constexpr std::array<std::string_view, 4> kPlanar{"", "_Planar"};

constexpr auto kNamedFormats = std::to_array<NamedFormat>({
    {0x01010037, "Mono1p", 1},
    {0x01020038, "Mono2p", 2},
    {0x01040039, "Mono4p", 4},
    {0x01080001, "Mono8", 8},
    {0x01080002, "Mono8s", 8},
    {0x01100003, "Mono10", 10},
    {0x010a0046, "Mono10p", 10},
    {0x010c0004, "Mono10Packed", 10},
    {0x01100005, "Mono12", 12},
    {0x010c0047, "Mono12p", 12},
    {0x010c0006, "Mono12Packed", 12},
    {0x01100025, "Mono14", 14},
    {0x010e0104, "Mono14p", 14},
    {0x01100007, "Mono16", 16},
    {0x01080008, "Bayer{}8", 8, kBayer},
    {0x0110000c, "Bayer{}10", 10, kBayer},
    {0x010a0052, "Bayer{}10p", 10, kBayerByName, 2},
    {0x010c0026, "Bayer{}10Packed", 10, kBayer},
    {0x01100010, "Bayer{}12", 12, kBayer},
    {0x010c0053, "Bayer{}12p", 12, kBayerByName, 2},
    {0x010c002a, "Bayer{}12Packed", 12, kBayer},
    {0x01100109, "Bayer{}14", 14, kBayer},
    {0x010e0105, "Bayer{}14p", 14, kBayer},
    {0x0110002e, "Bayer{}16", 16, kBayer},
    {0x02180014, "{}8", 8, kColours},
    {0x02200016, "{}a8", 8, kColours},
    {0x02300018, "{}10", 10, kColours},
    {0x0230001a, "{}12", 12, kColours},
    {0x02300033, "RGB16", 16},
    {0x02180021, "RGB8_Planar", 8},
    {0x02300022, "RGB10_Planar", 10},
    {0x02300023, "RGB12_Planar", 12},
    {0x02300024, "RGB16_Planar", 16},
    {0x0210001f, "YUV422_8_UYVY", 8},
    {0x02100032, "YUV422_8", 8},
    {0x0210003b, "YCbCr422_8", 8},
    {0x011000b6, "Coord3D_{}16", 16, kAxes},
    {0x012000bd, "Coord3D_{}32f", 32, kAxes},
    {0x023000b9, "Coord3D_ABC16{}", 16, kPlanar},
    {0x026000c0, "Coord3D_ABC32f{}", 32, kPlanar},
});

/// The convention puts all else into a format's name, and the bits of a whole pixel into its code.
PixelFormat format_named(const std::string& name, unsigned sample_bits, std::uint32_t code) {
  PixelFormat format{name, sample_bits > 8 ? DType::uint16 : DType::uint8, sample_bits};
  if (name.ends_with("8s")) format.dtype = DType::int8;
  if (sample_bits == 32) format.dtype = DType::float32;
  if (name.ends_with("p")) format.packing = "little";
  if (name.ends_with("Packed")) format.packing = "gige";
  if (format.packing.empty()) format.channels = (code >> 16U & 0xffU) / ((sample_bits + 7) / 8 * 8);
  format.planar = name.ends_with("Planar");
  return format;
}

}  // namespace

std::optional<PixelFormat> PixelFormat::of(std::uint32_t code) {
  for (const auto& [first, name, sample_bits, variants, step] : kNamedFormats) {
    for (std::uint32_t i = 0; i < variants.size() && (i == 0 || !variants[i].empty()); ++i) {
      if (code == first + i * step)
        return format_named(fmt::format(fmt::runtime(name), variants[i]), sample_bits, code);
    }
  }
  return std::nullopt;
}

}  // namespace headrace::gvsp
