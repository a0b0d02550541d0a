# With CMAKE_UNITY_BUILD, a folder's files are compiled as one. Most of a file's time goes on
# templates that its neighbours use too.
function(compile_by_folder target)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  get_target_property(files ${target} SOURCES)
  # Highway includes its files again for each instruction set, and the last two are slow enough alone.
  list(FILTER files EXCLUDE REGEX "(apply.cpp|loops.cpp|fft.cpp|\\.cu|cli/main.cpp|http_server.cpp)$")
  foreach(file ${files})
    cmake_path(GET file PARENT_PATH folder)
    cmake_path(GET folder FILENAME folder)
    set_source_files_properties(${file} PROPERTIES UNITY_GROUP ${folder})
  endforeach()
endfunction()
