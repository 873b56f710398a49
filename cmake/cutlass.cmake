# Sets LOCKSTEP_HAS_CUTLASS and, if it is on, LOCKSTEP_CUTLASS_INCLUDE_DIR. It is only headers.
include(${CMAKE_CURRENT_LIST_DIR}/wheels.cmake)

option(LOCKSTEP_CUTLASS "Multiply experts on Hopper with CUTLASS, if it can be fetched" ON)
set(cutlass_version 4.2.0.0)

set(LOCKSTEP_HAS_CUTLASS OFF)
if(NOT LOCKSTEP_CUTLASS OR CUDAToolkit_VERSION VERSION_LESS 12.3
   OR NOT CMAKE_CUDA_ARCHITECTURES MATCHES "90|all|native")
  message(STATUS "CUTLASS: not built (it needs LOCKSTEP_CUTLASS=ON, nvcc 12.3 and architecture 90)")
  return()
endif()

# Not searched for: its interface changes from one version to the next.
set(CUTLASS_INCLUDE_DIR "" CACHE PATH
    "The include folder of CUTLASS ${cutlass_version}; fetched with pip if empty")
set(LOCKSTEP_CUTLASS_INCLUDE_DIR ${CUTLASS_INCLUDE_DIR})
if(NOT LOCKSTEP_CUTLASS_INCLUDE_DIR)
  set(LOCKSTEP_CUTLASS_INCLUDE_DIR ${PROJECT_BINARY_DIR}/cutlass-${cutlass_version})
  lockstep_fetch_from_wheel(nvidia-cutlass==${cutlass_version}
    f9599ada45c7bcb6bf53f7d3f0a7d154183e53451c01bfa59eecd37dd4a693f6
    cutlass_library/source/include ${LOCKSTEP_CUTLASS_INCLUDE_DIR})
endif()
if(NOT EXISTS ${LOCKSTEP_CUTLASS_INCLUDE_DIR}/cutlass/cutlass.h)
  message(STATUS "CUTLASS: not built (no cutlass/cutlass.h in ${LOCKSTEP_CUTLASS_INCLUDE_DIR}; let "
                 "pip reach nvidia-cutlass ${cutlass_version}, or set CUTLASS_INCLUDE_DIR)")
  return()
endif()

set(LOCKSTEP_HAS_CUTLASS ON)
message(STATUS "CUTLASS: built with ${LOCKSTEP_CUTLASS_INCLUDE_DIR}")
