# What can be checked of the real build with no GPU.
foreach(check spills instructions)
  add_test(NAME cuda.machine_code.${check}
           COMMAND ${CMAKE_COMMAND} -DCHECK=${check} -DLIBRARY=$<TARGET_FILE:lockstep_cuda_native>
                   "-DFOLDERS=${CUDAToolkit_BIN_DIR};${PROJECT_BINARY_DIR}/cuda-tools/bin"
                   -P ${CMAKE_CURRENT_SOURCE_DIR}/machine_code.cmake)
  set_tests_properties(cuda.machine_code.${check} PROPERTIES SKIP_REGULAR_EXPRESSION "skipped: " LABELS cuda)
endforeach()

if(LOCKSTEP_HAS_CUDNN)
  lockstep_tests(cudnn_graph lockstep_cuda)
else()
  add_test(NAME cudnn_graph COMMAND ${CMAKE_COMMAND} -E echo "skipped: this build has no cuDNN")
  set_tests_properties(cudnn_graph PROPERTIES SKIP_REGULAR_EXPRESSION skipped)
endif()
