if(HEADRACE_HDF5)
  set(hdf5 hdf5/hdf5_driver.cpp hdf5/hdf5_file.cpp hdf5/hdf5_store.cpp)
  set(hdf5_for_size hdf5/hdf5_contents.cpp hdf5/hdf5_rows.cpp)
else()
  set(hdf5 hdf5/hdf5_absent.cpp)
endif()
add_sources(headrace_relay_objects
  file_outlet.cpp
  metadata_file.cpp
  metadata_reader.cpp
  npy/npy_file.cpp
  npy/npy_store.cpp
  recording.cpp
  recording_reader.cpp
  ${hdf5}
)
add_sources(headrace_relay_objects FOR_SIZE
  format_table.cpp
  hdf5/hdf5_format.cpp
  locked_file.cpp
  npy/sidecar.cpp
  record_options.cpp
  recorded_stream.cpp
  ${hdf5_for_size}
)
