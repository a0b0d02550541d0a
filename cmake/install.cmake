include(CMakePackageConfigHelpers)

install(TARGETS headrace_cli)
install(DIRECTORY include/headrace TYPE INCLUDE)
if(TARGET headrace_daqiri)
  install(TARGETS headrace_daqiri DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

install(TARGETS headrace headrace_client EXPORT headrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(EXPORT headrace NAMESPACE headrace:: FILE headraceConfig.cmake DESTINATION ${folder})
write_basic_package_version_file(headraceConfigVersion.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/headraceConfigVersion.cmake DESTINATION ${folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
function(install_pkg_config name library description)
  file(CONFIGURE OUTPUT ${name}.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@to_headers@

Name: @name@
Description: @description@
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -l@library@
]])
  install(FILES ${PROJECT_BINARY_DIR}/${name}.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()
install_pkg_config(headrace headrace "Packets in, CUDA in the middle, frames out over UCX")
install_pkg_config(headrace-client headrace_client "Publish and subscribe to frames over UCX")
