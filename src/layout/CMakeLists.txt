add_sources(headrace_relay_objects
  coalesce.cpp
  expression.cpp
  field.cpp
  header_writer.cpp
  layout.cpp
  parser.cpp
)
