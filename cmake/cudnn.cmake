# Sets LOCKSTEP_HAS_CUDNN and, if it is on, LOCKSTEP_CUDNN_INCLUDE_DIRS. Only headers are needed:
# the library is loaded when a run first uses it.
option(LOCKSTEP_CUDNN "Use cuDNN's fused attention if its headers can be found or fetched" ON)
set(cudnn_frontend_version 1.23.0)

# NVIDIA's wheel carries the headers. Every platform's has the same ones, so one is named.
function(fetch_cudnn_frontend folder)
  find_package(Python3 QUIET COMPONENTS Interpreter)
  if(NOT Python3_FOUND)
    return()
  endif()
  set(download ${folder}.download)
  file(REMOVE_RECURSE ${download})
  file(WRITE ${download}/requirements.txt
       "nvidia-cudnn-frontend==${cudnn_frontend_version} --hash=sha256:7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385\n")
  execute_process(
    COMMAND ${Python3_EXECUTABLE} -m pip download --quiet --no-deps --only-binary :all:
            --platform manylinux_2_28_x86_64 --python-version 3.11 --retries 1 --timeout 10
            --requirement ${download}/requirements.txt --dest ${download}
    RESULT_VARIABLE status OUTPUT_QUIET ERROR_QUIET TIMEOUT 120)
  file(GLOB wheel ${download}/*.whl)
  if(status EQUAL 0 AND wheel)
    file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${download} PATTERNS "include/*")
    file(RENAME ${download}/include ${folder})
  endif()
  file(REMOVE_RECURSE ${download})
endfunction()

set(LOCKSTEP_HAS_CUDNN OFF)
if(NOT LOCKSTEP_CUDNN)
  message(STATUS "cuDNN attention: not built (LOCKSTEP_CUDNN is off)")
  return()
endif()

find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} $ENV{CUDNN_PATH}/include)
if(NOT CUDNN_INCLUDE_DIR)
  message(STATUS "cuDNN attention: not built (no cuDNN 9 headers; set CUDNN_INCLUDE_DIR)")
  return()
endif()

# Not searched for: the frontend's interface changes from one version to the next.
set(CUDNN_FRONTEND_INCLUDE_DIR "" CACHE PATH
    "The include folder of cudnn-frontend ${cudnn_frontend_version}; fetched with pip if empty")
set(frontend ${CUDNN_FRONTEND_INCLUDE_DIR})
if(NOT frontend)
  set(frontend ${PROJECT_BINARY_DIR}/cudnn-frontend-${cudnn_frontend_version})
  if(NOT EXISTS ${frontend})
    fetch_cudnn_frontend(${frontend})
  endif()
endif()
if(NOT EXISTS ${frontend}/cudnn_frontend.h)
  message(STATUS "cuDNN attention: not built (no cudnn_frontend.h in ${frontend}; let pip reach "
                 "nvidia-cudnn-frontend ${cudnn_frontend_version}, or set CUDNN_FRONTEND_INCLUDE_DIR)")
  return()
endif()

set(LOCKSTEP_HAS_CUDNN ON)
set(LOCKSTEP_CUDNN_INCLUDE_DIRS ${CUDNN_INCLUDE_DIR} ${frontend})
message(STATUS "cuDNN attention: built with ${frontend}")
