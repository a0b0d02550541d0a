add_sources(headrace_relay_objects FOR_SIZE
  control_folder.cpp
  control_json.cpp
  control_options.cpp
  control_server.cpp
  request_guard.cpp
)

embed(${CMAKE_CURRENT_SOURCE_DIR}/openapi.json control/openapi_json.hpp kOpenApi)
