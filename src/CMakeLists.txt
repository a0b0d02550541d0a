# The code is compiled once, into three sets of objects. The two libraries export only the public
# API, so the command, the Python module and the unit tests link the objects themselves.
#
#   client_objects  Publishing and subscribing.
#   relay_objects   All else that a relay needs.
#   tool_objects    What only the command needs.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
# Otherwise CMake pads the search path of an installable file with empty entries, and the loader
# reads those as the current directory.
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)

add_library(headrace_private INTERFACE)
target_include_directories(headrace_private INTERFACE . ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(headrace_private INTERFACE
  Threads::Threads nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})
if(HEADRACE_STATIC_LIBSTDCXX)
  # A shared fmt would bring the system's libstdc++, and hand its locales and exceptions to ours.
  target_link_libraries(headrace_private INTERFACE fmt::fmt-header-only)
  target_link_options(headrace_private INTERFACE -static-libstdc++ LINKER:--exclude-libs,ALL)
else()
  target_link_libraries(headrace_private INTERFACE fmt::fmt)
endif()
# Each binary keeps only the functions that it uses.
target_compile_options(headrace_private INTERFACE $<$<COMPILE_LANGUAGE:CXX>:-ffunction-sections>)
target_link_options(headrace_private INTERFACE LINKER:--gc-sections)
if(HEADRACE_CUDA)
  target_compile_definitions(headrace_private INTERFACE HEADRACE_WITH_CUDA)
  target_compile_options(headrace_private INTERFACE
    "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr;-Xfatbin=-compress-all;-fmad=false>")
  target_link_libraries(headrace_private INTERFACE CUDA::cudart_static)
endif()

add_library(headrace_client_objects OBJECT)
add_library(headrace_relay_objects OBJECT)
add_library(headrace_tool_objects OBJECT)
target_link_libraries(headrace_client_objects PUBLIC headrace_private PRIVATE ucx isal lz4 openssl)
target_link_libraries(headrace_relay_objects PUBLIC headrace_private PRIVATE highway isal yaml topology openssl)
target_link_libraries(headrace_tool_objects PUBLIC headrace_private PRIVATE ucx)
if(HEADRACE_HDF5)
  target_link_libraries(headrace_relay_objects PRIVATE hdf5)
endif()
if(HEADRACE_TIFF)
  target_link_libraries(headrace_relay_objects PRIVATE tiff)
endif()
if(HEADRACE_STREAM2)
  target_link_libraries(headrace_relay_objects PRIVATE zeromq cbor)
endif()

foreach(folder core codec machine memory discovery transport c
    yaml layout presets assemble compute arrays stages stages/compress stages/python pattern source
    record record/sigmf engine report monitor control history stream2 config relay tools)
  add_subdirectory(${folder})
endforeach()

function(add_public_library name)
  add_library(${name})
  target_link_libraries(${name} PRIVATE ${ARGN})
  target_compile_features(${name} PUBLIC cxx_std_20)
  target_include_directories(${name} PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>)
  set(exports ${PROJECT_SOURCE_DIR}/cmake/exports.map)
  target_link_options(${name} PRIVATE LINKER:--version-script=${exports},--no-undefined,-Bsymbolic-functions)
  set_target_properties(${name} PROPERTIES
    VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}
    LINK_DEPENDS ${exports} LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endfunction()

add_public_library(headrace_client headrace_client_objects)
set_target_properties(headrace_client PROPERTIES EXPORT_NAME client)
add_library(headrace::client ALIAS headrace_client)
# It holds the client's code too, so that `-lheadrace` alone links any program.
add_public_library(headrace headrace_client_objects headrace_relay_objects)
add_library(headrace::headrace ALIAS headrace)

if(nanobind_FOUND)
  add_subdirectory(python)
endif()
