include(CMakePackageConfigHelpers)

install(TARGETS headrace_cli)
install(DIRECTORY include/headrace TYPE INCLUDE)
if(TARGET headrace_daqiri)
  install(TARGETS headrace_daqiri DESTINATION ${CMAKE_INSTALL_LIBDIR})
endif()

install(TARGETS headrace EXPORT headrace INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
set(folder ${CMAKE_INSTALL_LIBDIR}/cmake/headrace)
install(EXPORT headrace NAMESPACE headrace:: FILE headraceConfig.cmake DESTINATION ${folder})
write_basic_package_version_file(headraceConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES ${PROJECT_BINARY_DIR}/headraceConfigVersion.cmake DESTINATION ${folder})

file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
file(CONFIGURE OUTPUT headrace.pc @ONLY CONTENT [[
libdir=${pcfiledir}/..
includedir=${pcfiledir}/@to_headers@

Name: headrace
Description: Packets in, CUDA in the middle, frames out over UCX
Version: @PROJECT_VERSION@
Cflags: -I${includedir}
Libs: -L${libdir} -lheadrace
]])
install(FILES ${PROJECT_BINARY_DIR}/headrace.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
