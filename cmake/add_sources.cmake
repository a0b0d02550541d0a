# add_sources(TARGET [FOR_SIZE] FILE... [SEPARATE FILE...] [CUDA FILE...] [WITHOUT_CUDA FILE...])
#
# With CMAKE_UNITY_BUILD, the C++ files of one call are compiled as one unit, since most of a file's
# time goes on templates that its neighbours use too. SEPARATE files and .cu files are always
# compiled alone. CUDA files are built only with HEADRACE_CUDA, and WITHOUT_CUDA files only without.
# FOR_SIZE is for code that is not on a relay's data path, since the bundle has a size limit.
function(add_sources target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "FOR_SIZE" "" "SEPARATE;CUDA;WITHOUT_CUDA")
  set(files ${arg_UNPARSED_ARGUMENTS})
  if(HEADRACE_CUDA)
    list(APPEND files ${arg_CUDA})
  else()
    list(APPEND files ${arg_WITHOUT_CUDA})
  endif()
  target_sources(${target} PRIVATE ${files} ${arg_SEPARATE})
  target_compile_options(${target} PRIVATE $<$<COMPILE_LANG_AND_ID:CXX,GNU>:-Wno-subobject-linkage>)
  set_target_properties(${target} PROPERTIES UNITY_BUILD_MODE GROUP)

  list(FILTER files EXCLUDE REGEX "\\.cu$")
  if(files)
    # The unit takes its name from the path of its first file, which no other unit has.
    list(GET files 0 first)
    cmake_path(ABSOLUTE_PATH first)
    cmake_path(RELATIVE_PATH first BASE_DIRECTORY ${PROJECT_SOURCE_DIR})
    string(MAKE_C_IDENTIFIER ${first} unit)
    set_source_files_properties(${files} TARGET_DIRECTORY ${target} PROPERTIES UNITY_GROUP ${unit})
  endif()

  if(arg_FOR_SIZE AND CMAKE_BUILD_TYPE STREQUAL "Release" AND NOT HEADRACE_SANITIZE)
    # A file with options of its own would be left out of its unit, so the unit gets them.
    get_target_property(folder ${target} BINARY_DIR)
    set_source_files_properties(${folder}/CMakeFiles/${target}.dir/Unity/unity_${unit}_cxx.cxx ${arg_SEPARATE}
      TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS -Os)
  endif()
endfunction()

# add_vectorised_sources(TARGET FILE...)
#
# For loops that the compiler is to vectorise. Like the kernels, they fuse no multiply and add
# unless the code asks for it, so that the CPU and the GPU give the same bits.
function(add_vectorised_sources target)
  set(options -fopenmp-simd -ffp-contract=off)
  if(NOT HEADRACE_SANITIZE)
    list(APPEND options -O3 -fno-math-errno -fno-trapping-math)
  endif()
  add_sources(${target} SEPARATE ${ARGN})
  set_source_files_properties(${ARGN} TARGET_DIRECTORY ${target} PROPERTIES COMPILE_OPTIONS "${options}")
endfunction()

# Generates `header`, in which `constant` is the text of `file`.
function(embed file header constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
  file(READ ${file} text)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/${header} @ONLY
    CONTENT "inline constexpr const char* ${constant} = R\"embedded(@text@)embedded\";\n")
endfunction()
