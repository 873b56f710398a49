# Sets LOCKSTEP_HAS_CUDNN and, if it is on, LOCKSTEP_CUDNN_INCLUDE_DIRS. Only headers are needed:
# the library is loaded when a run first uses it.
include(${CMAKE_CURRENT_LIST_DIR}/wheels.cmake)

option(LOCKSTEP_CUDNN "Use cuDNN's fused attention if its headers can be found or fetched" ON)
set(cudnn_frontend_version 1.23.0)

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
  # One of its headers reaches another through "../include".
  set(frontend ${PROJECT_BINARY_DIR}/cudnn-frontend-${cudnn_frontend_version}/include)
  # The headers are the same in every platform's wheel.
  lockstep_fetch_from_wheel(nvidia-cudnn-frontend==${cudnn_frontend_version}
    7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385 include ${frontend})
endif()
if(NOT EXISTS ${frontend}/cudnn_frontend.h)
  message(STATUS "cuDNN attention: not built (no cudnn_frontend.h in ${frontend}; let pip reach "
                 "nvidia-cudnn-frontend ${cudnn_frontend_version}, or set CUDNN_FRONTEND_INCLUDE_DIR)")
  return()
endif()

set(LOCKSTEP_HAS_CUDNN ON)
set(LOCKSTEP_CUDNN_INCLUDE_DIRS ${CUDNN_INCLUDE_DIR} ${frontend})
message(STATUS "cuDNN attention: built with ${frontend}")
