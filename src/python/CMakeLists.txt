# The package is put together in the build's python/ folder, ready to import.
set(package ${PROJECT_BINARY_DIR}/python/headrace)
set(CMAKE_UNITY_BUILD OFF)  # For nanobind's own sources.
add_compile_options(-Wno-shadow)
nanobind_add_module(_native STABLE_ABI NB_SUPPRESS_WARNINGS NB_DOMAIN headrace
  module.cpp batch.cpp subscriber.cpp publisher.cpp relay.cpp)
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
target_compile_definitions(_native PRIVATE HEADRACE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE headrace_internal)
# Or a framework's CUDA runtime and ours would meet.
target_link_options(_native PRIVATE -Wl,--exclude-libs,ALL)
set_target_properties(_native PROPERTIES UNITY_BUILD ON)

file(GLOB files CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/python/headrace/*.py* ${PROJECT_SOURCE_DIR}/python/headrace/py.typed)
file(MAKE_DIRECTORY ${package}/bin)
foreach(file ${files})
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
file(CREATE_LINK ../../../bin/headrace ${package}/bin/headrace SYMBOLIC)

target_sources(headrace PRIVATE older_libstdcxx.cpp)
set_source_files_properties(older_libstdcxx.cpp TARGET_DIRECTORY headrace PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(SKBUILD)
  set_target_properties(_native PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  install(TARGETS _native DESTINATION headrace)
  install(TARGETS headrace DESTINATION headrace/lib)
  install(TARGETS headrace_cli DESTINATION headrace/bin)
  if(TARGET headrace_daqiri)
    install(TARGETS headrace_daqiri DESTINATION headrace/lib)
  endif()
  file(STRINGS ${ucx_INCLUDE_DIR}/ucp/api/ucp_version.h minor REGEX "define UCP_API_MINOR")
  string(REGEX MATCH "[0-9]+" minor "${minor}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/ucx_version "1.${minor}")
  install(FILES ${CMAKE_CURRENT_BINARY_DIR}/ucx_version DESTINATION headrace)
endif()
