if(NOT LOCKSTEP_HAS_CUDA)
  add_library(lockstep_cuda STATIC absent/cuda_backend.cpp)
  target_link_libraries(lockstep_cuda PUBLIC lockstep_core)
  return()
endif()

add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# The host code, which is the same for a GPU and for the tests' emulator.
lockstep_library(cuda PUBLIC lockstep_core lockstep_cuda_headers
                 PRIVATE lockstep_kernels ${CMAKE_DL_LIBS})
target_compile_definitions(lockstep_cuda PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")

# What only a GPU needs: the kernels as nvcc compiles them, and NVIDIA's libraries.
lockstep_cuda_sources(kernel_sources)
file(GLOB native_sources CONFIGURE_DEPENDS native/*.cpp)
add_library(lockstep_cuda_native STATIC ${kernel_sources} ${native_sources})
target_link_libraries(lockstep_cuda_native PRIVATE lockstep_cuda CUDA::cudart_static)
target_compile_definitions(lockstep_cuda_native
                           PRIVATE LOCKSTEP_TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")
# Ada runs the other kernels' sm_80 code, which lacks its instruction that converts to FP8.
if(CMAKE_CUDA_ARCHITECTURES MATCHES "80" AND NOT CMAKE_CUDA_ARCHITECTURES MATCHES "89")
  set_source_files_properties(cast_fp8.cu PROPERTIES COMPILE_OPTIONS
                              --generate-code=arch=compute_89,code=sm_89)
endif()

if(LOCKSTEP_HAS_CUDNN)
  target_sources(lockstep_cuda_native PRIVATE cudnn/frontend.cpp)
  target_include_directories(lockstep_cuda_native SYSTEM PRIVATE ${LOCKSTEP_CUDNN_INCLUDE_DIRS})
  # It only describes graphs, and optimising it would take minutes.
  set_source_files_properties(cudnn/frontend.cpp PROPERTIES COMPILE_OPTIONS -O0
    COMPILE_DEFINITIONS "NV_CUDNN_FRONTEND_USE_DYNAMIC_LOADING;CUDNN_FRONTEND_SKIP_JSON_LIB")
else()
  target_sources(lockstep_cuda_native PRIVATE cudnn/absent.cpp)
endif()

if(LOCKSTEP_HAS_CUTLASS)
  add_subdirectory(cutlass)
  target_link_libraries(lockstep_cuda_native PRIVATE lockstep_cutlass)
else()
  target_sources(lockstep_cuda_native PRIVATE cutlass/absent.cpp)
endif()

# A program whose LOCKSTEP_GPU property names another library gets that one in its place.
set(other "$<TARGET_PROPERTY:LOCKSTEP_GPU>")
target_link_libraries(lockstep_cuda INTERFACE "$<IF:$<BOOL:${other}>,${other},lockstep_cuda_native>")
