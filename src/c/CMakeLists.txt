add_sources(headrace_client_objects FOR_SIZE
  arguments.cpp
  batch.cpp
  identity.cpp
  messages.cpp
  publisher.cpp
  status.cpp
  subscriber.cpp
  wakeup.cpp
)
