# What can be checked of the real build with no GPU.

# Some toolkits come without these two, which NVIDIA also publishes as wheels.
set(tools ${CMAKE_CURRENT_BINARY_DIR}/tools)
if(NOT EXISTS ${CUDAToolkit_BIN_DIR}/nvdisasm OR NOT EXISTS ${CUDAToolkit_BIN_DIR}/cuobjdump)
  if(CMAKE_HOST_SYSTEM_PROCESSOR STREQUAL x86_64)
    lockstep_fetch_from_wheel(nvidia-cuda-cuobjdump==13.2.86
      d332c2ffe78e703ca0a3894be927f83124244e2acf0d792b8c12b4362d44d837
      nvidia/cu13/bin/cuobjdump ${tools}/cuobjdump)
    lockstep_fetch_from_wheel(nvidia-cuda-nvdisasm==13.2.86
      53606e719ecae07a2335f95902d5a1393a0cc1c317499ee7ffcf628a44385f2c
      nvidia/cu13/bin/nvdisasm ${tools}/nvdisasm)
  endif()
endif()

foreach(check spills instructions)
  add_test(NAME cuda.machine_code.${check}
           COMMAND ${CMAKE_COMMAND} -DCHECK=${check} -DLIBRARY=$<TARGET_FILE:lockstep_cuda_native>
                   "-DFOLDERS=${CUDAToolkit_BIN_DIR};${tools}"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.cmake)
  set_tests_properties(cuda.machine_code.${check} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: " LABELS cuda)
endforeach()

if(LOCKSTEP_HAS_CUDNN)
  lockstep_tests(cudnn_graph lockstep_cuda)
else()
  add_test(NAME cudnn_graph COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no cuDNN")
  set_tests_properties(cudnn_graph PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()
