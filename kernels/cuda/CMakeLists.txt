if(NOT LOCKSTEP_HAS_CUDA)
  add_library(lockstep_cuda STATIC absent/cuda_backend.cpp)
  target_link_libraries(lockstep_cuda PUBLIC lockstep_core)
  return()
endif()

add_library(lockstep_cuda_headers INTERFACE)
target_include_directories(lockstep_cuda_headers SYSTEM INTERFACE ${CUDAToolkit_INCLUDE_DIRS})

# The host code, which is the same for a GPU and for the tests' emulator.
lockstep_library(cuda PUBLIC lockstep_core lockstep_cuda_headers PRIVATE ${CMAKE_DL_LIBS})

# What only a GPU needs: the kernels as nvcc compiles them, and NVIDIA's libraries.
file(GLOB native_sources CONFIGURE_DEPENDS *.cu native/*.cpp)
add_library(lockstep_cuda_native STATIC ${native_sources})
target_link_libraries(lockstep_cuda_native PRIVATE lockstep_cuda CUDA::cudart_static)
target_compile_definitions(lockstep_cuda_native
                           PRIVATE LOCKSTEP_TOOLKIT_LIBRARIES="${CUDAToolkit_LIBRARY_DIR}")

# A program whose LOCKSTEP_GPU property names another library gets that one in its place.
set(other "$<TARGET_PROPERTY:LOCKSTEP_GPU>")
target_link_libraries(lockstep_cuda INTERFACE "$<IF:$<BOOL:${other}>,${other},lockstep_cuda_native>")
