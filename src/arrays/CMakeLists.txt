if(HEADRACE_HDF5)
  set(hdf5 hdf5_reader.cpp hdf5_sources.cpp)
else()
  set(hdf5 hdf5_absent.cpp)
endif()
add_sources(headrace_relay_objects FOR_SIZE
  npy_reader.cpp
  raw_reader.cpp
  stored_array.cpp
  ${hdf5}
)
