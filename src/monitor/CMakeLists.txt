add_sources(headrace_relay_objects
  dashboard.cpp
  latest_frame.cpp
  metrics.cpp
  picture.cpp
  SEPARATE
    http_server.cpp
)
# It answers a few requests a second, and optimising cpp-httplib would double its time to compile.
set_source_files_properties(http_server.cpp TARGET_DIRECTORY headrace_relay_objects PROPERTIES COMPILE_OPTIONS -Og)

embed(${CMAKE_CURRENT_SOURCE_DIR}/page.html monitor/page_html.hpp kPageHtml)
embed(${CMAKE_CURRENT_SOURCE_DIR}/page.js monitor/page_js.hpp kPageScript)
