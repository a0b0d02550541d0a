add_sources(headrace_relay_objects FOR_SIZE
  dashboard.cpp
  http_message.cpp
  http_server.cpp
  latest_frame.cpp
  metrics.cpp
  picture.cpp
)

embed(${CMAKE_CURRENT_SOURCE_DIR}/page.html monitor/page_html.hpp kPageHtml)
embed(${CMAKE_CURRENT_SOURCE_DIR}/page.js monitor/page_js.hpp kPageScript)
