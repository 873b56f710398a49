# Each rank writes a file of its own, so the serial library is enough.
set(HDF5_PREFER_PARALLEL OFF)
find_package(HDF5 REQUIRED COMPONENTS C)

lockstep_library(checkpoint
  PUBLIC lockstep_config lockstep_hub
  PRIVATE HDF5::HDF5 nlohmann_json::nlohmann_json OpenMP::OpenMP_CXX PkgConfig::xxhash
          Threads::Threads)
