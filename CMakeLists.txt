cmake_minimum_required(VERSION 3.22)
project(lockstep VERSION 0.1.0 LANGUAGES C CXX
        DESCRIPTION "Distributed trainer for decoder-only language models")

option(LOCKSTEP_TESTS "Build the tests" ON)
option(LOCKSTEP_FUZZ "Link the fuzz targets with libFuzzer, as ./run fuzz does" OFF)
option(LOCKSTEP_WERROR "Treat compiler warnings as errors" OFF)

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)
include(cmake/cuda.cmake)

find_package(fmt REQUIRED)
find_package(MPI REQUIRED COMPONENTS C)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(xxhash REQUIRED IMPORTED_TARGET libxxhash)

# Each folder may use only those before it.
foreach(folder core hub job kernels autograd parallel optim model model_io data monitor config
               checkpoint train inference plan selfcheck launch api)
  add_subdirectory(${folder})
endforeach()

include(cmake/install.cmake)
include(cmake/package.cmake)

add_subdirectory(bench/kernels EXCLUDE_FROM_ALL)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
