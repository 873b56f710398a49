# Sets LOCKSTEP_HAS_CUDA, LOCKSTEP_HAS_NCCL, LOCKSTEP_HAS_CUDNN and LOCKSTEP_HAS_CUTLASS.
option(LOCKSTEP_CUDA "Build the CUDA back end if nvcc is found" ON)

set(LOCKSTEP_HAS_CUDA OFF)
set(LOCKSTEP_HAS_NCCL OFF)
add_library(lockstep_nccl_headers INTERFACE)
if(LOCKSTEP_CUDA)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(NOT LOCKSTEP_CUDA OR NOT CUDAToolkit_FOUND OR NOT CUDAToolkit_NVCC_EXECUTABLE)
  message(STATUS "CUDA back end: not built (it needs LOCKSTEP_CUDA=ON and nvcc 12 or later)")
  return()
endif()

set(LOCKSTEP_HAS_CUDA ON)
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  # 90 without "-real" also keeps the PTX, which the driver compiles for later cards.
  set(CMAKE_CUDA_ARCHITECTURES 80-real 90)
  if(CUDAToolkit_VERSION VERSION_GREATER_EQUAL 12.8)
    # The kernels use nothing newer than Hopper, so its PTX serves and is made only once.
    foreach(blackwell 100 120)
      add_compile_options(
        "$<$<COMPILE_LANGUAGE:CUDA>:--generate-code=arch=compute_90,code=sm_${blackwell}>")
    endforeach()
  endif()
endif()
enable_language(CUDA)

# CMake before 3.25.2 does not know that nvcc has C++20.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA_STANDARD 20)
# Programs name the runtime that they want, and an emulated one wants none.
set(CMAKE_CUDA_RUNTIME_LIBRARY None)
if(CCACHE_PROGRAM AND NOT CMAKE_CUDA_COMPILER_LAUNCHER)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CCACHE_PROGRAM})
endif()

# As on the host, code that wants an fma asks for one.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr>")
# fmt 9 wrongly takes nvcc to lack constexpr.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-DFMT_USE_CONSTEXPR=1>")
# A spill costs speed that no test without a GPU would miss. Another nvcc than the one that the
# kernels were fitted to may well spill, and should still build them.
if(CUDAToolkit_VERSION MATCHES "^13\\.0\\." OR LOCKSTEP_WERROR)
  set(LOCKSTEP_SPILLS_FAIL ON)
else()
  set(LOCKSTEP_SPILLS_FAIL OFF)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warn-on-spills>")
if(LOCKSTEP_SPILLS_FAIL)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xptxas=--warning-as-error>")
endif()
if(LOCKSTEP_WERROR)
  add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>")
endif()

find_path(NCCL_INCLUDE_DIR nccl.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{NCCL_HOME}/include)
if(NCCL_INCLUDE_DIR)
  set(LOCKSTEP_HAS_NCCL ON)
  target_include_directories(lockstep_nccl_headers SYSTEM INTERFACE ${NCCL_INCLUDE_DIR})
  target_compile_definitions(lockstep_nccl_headers INTERFACE LOCKSTEP_HAS_NCCL)
endif()
message(STATUS "CUDA back end: CUDA ${CUDAToolkit_VERSION}, NCCL ${LOCKSTEP_HAS_NCCL}")
include(${CMAKE_CURRENT_LIST_DIR}/cudnn.cmake)
include(${CMAKE_CURRENT_LIST_DIR}/cutlass.cmake)
