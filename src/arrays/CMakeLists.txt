if(HEADRACE_HDF5)
  set(hdf5 hdf5_bitshuffle.cpp hdf5_reader.cpp hdf5_sources.cpp hdf5_writer.cpp)
else()
  set(hdf5 hdf5_absent.cpp)
endif()
if(HEADRACE_TIFF)
  set(tiff tiff_file.cpp tiff_reader.cpp)
else()
  set(tiff tiff_absent.cpp)
endif()
add_sources(headrace_relay_objects FOR_SIZE
  npy_reader.cpp
  npy_writer.cpp
  edf_header.cpp
  edf_reader.cpp
  raw_reader.cpp
  stored_array.cpp
  ${hdf5}
  ${tiff}
)
