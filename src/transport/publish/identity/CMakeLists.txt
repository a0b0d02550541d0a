add_sources(headrace_client_objects
  blanker.cpp
  identity.cpp
  labeller.cpp
  missing_ranges.cpp
  source_ledger.cpp
)
