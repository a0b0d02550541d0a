# The package is put together in the build's python/ folder, ready to import. It has two native
# modules, so that a consumer's process does not load the libraries that only a relay needs.
set(package ${PROJECT_BINARY_DIR}/python/headrace)
set(unity_build ${CMAKE_UNITY_BUILD})
set(CMAKE_UNITY_BUILD OFF)  # For nanobind's own sources.
add_compile_options(-Wno-shadow)

add_library(headrace_older_libstdcxx OBJECT older_libstdcxx.cpp)

function(add_native_module name)
  nanobind_add_module(${name} STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN headrace ${ARGN})
  target_link_libraries(${name} PRIVATE headrace_client_objects)
  # With any other symbol visible, a framework's CUDA runtime or libstdc++ and ours would meet.
  target_link_options(${name} PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package} UNITY_BUILD "${unity_build}")
  if(SKBUILD)
    install(TARGETS ${name} DESTINATION headrace)
  else()
    target_link_libraries(${name} PRIVATE headrace_older_libstdcxx)
  endif()
endfunction()

add_native_module(_native module.cpp batch.cpp captures.cpp copied_tensor.cpp dlpack_types.cpp
  message.cpp offers.cpp publisher.cpp slot.cpp subscriber.cpp)
target_compile_definitions(_native PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
add_native_module(_native_relay copied_tensor.cpp dlpack_types.cpp interpreter_host.cpp relay.cpp
  stage_call.cpp stage_memory.cpp)
target_link_libraries(_native_relay PRIVATE headrace_relay_objects headrace_run_objects)
add_dependencies(_native _native_relay)

file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/headrace/*.py* ${PROJECT_SOURCE_DIR}/python/headrace/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(file ${files})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../../bin/headrace ${package}/bin/headrace SYMBOLIC)
file(CREATE_LINK ../../lib ${package}/lib SYMBOLIC)  # For the DAQIRI module.

if(SKBUILD)
  install(TARGETS headrace_cli DESTINATION headrace/bin)
  if(TARGET headrace_daqiri)
    install(TARGETS headrace_daqiri DESTINATION headrace/lib)
  endif()
  file(STRINGS ${ucx_INCLUDE_DIR}/ucp/api/ucp_version.h minor REGEX "define UCP_API_MINOR")
  string(REGEX MATCH "[0-9]+" minor "${minor}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ucx_version "1.${minor}")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ucx_version DESTINATION headrace)
endif()
