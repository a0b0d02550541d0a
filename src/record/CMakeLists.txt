if(HEADRACE_HDF5)
  set(hdf5 hdf5/hdf5_driver.cpp hdf5/hdf5_file.cpp)
else()
  set(hdf5 hdf5/hdf5_absent.cpp)
endif()
add_sources(headrace_relay_objects
  file_outlet.cpp
  format_table.cpp
  metadata_file.cpp
  npy/npy_file.cpp
  recording.cpp
  hdf5/hdf5_format.cpp
  ${hdf5}
)
