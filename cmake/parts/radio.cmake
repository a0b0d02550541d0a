add_sources(headrace_relay_objects
  src/presets/vdif/vdif.cpp
  src/presets/vdif/vdif_header.cpp
  src/presets/vdif/vdif_preset.cpp
  src/presets/vita49/vita_context.cpp
  src/presets/vita49/vita_signal.cpp
)
