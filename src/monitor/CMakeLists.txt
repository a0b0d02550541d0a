add_sources(headrace_relay_objects FOR_SIZE
  dashboard.cpp
  curve.cpp
  curve_axis.cpp
  http_message.cpp
  http_server.cpp
  latest_frame.cpp
  metrics.cpp
  picture.cpp
  sample_rate.cpp
)

embed(${CMAKE_CURRENT_SOURCE_DIR}/page.html monitor/page_html.hpp kPageHtml)
embed(${CMAKE_CURRENT_SOURCE_DIR}/page.js monitor/page_js.hpp kPageScript)
embed(${CMAKE_CURRENT_SOURCE_DIR}/curve.js monitor/curve_js.hpp kCurveScript)
embed(${CMAKE_CURRENT_SOURCE_DIR}/frame.js monitor/frame_js.hpp kFrameScript)
embed(${CMAKE_CURRENT_SOURCE_DIR}/plot.js monitor/plot_js.hpp kPlotScript)
embed(${CMAKE_CURRENT_SOURCE_DIR}/waterfall.js monitor/waterfall_js.hpp kWaterfallScript)
