if(HEADRACE_HDF5)
  set(hdf5
    hdf5/frame_chunks.cpp hdf5/frame_records.cpp hdf5/hdf5_driver.cpp
    hdf5/hdf5_file.cpp hdf5/hdf5_store.cpp)
  set(hdf5_for_size
    hdf5/data_files.cpp hdf5/hdf5_contents.cpp hdf5/hdf5_frames.cpp hdf5/hdf5_objects.cpp
    hdf5/hdf5_rows.cpp hdf5/nxmx.cpp)
else()
  set(hdf5 hdf5/hdf5_absent.cpp)
endif()
add_sources(headrace_relay_objects
  file_outlet.cpp
  metadata_file.cpp
  metadata_reader.cpp
  npy/npy_file.cpp
  npy/npy_store.cpp
  payload_writers.cpp
  recording.cpp
  recording_reader.cpp
  tmpfs_mapping.cpp
  ${hdf5}
)
add_sources(headrace_relay_objects FOR_SIZE
  detector_start.cpp
  experiment.cpp
  format_table.cpp
  hdf5/hdf5_format.cpp
  kept_by_stage.cpp
  locked_file.cpp
  npy/sidecar.cpp
  pixel_mask.cpp
  recorded_stream.cpp
  stored_event.cpp
  ${hdf5_for_size}
)
