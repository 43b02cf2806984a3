set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin)

add_library(standin_driver SHARED driver.cc)
set_target_properties(standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(standin_driver SYSTEM PUBLIC ${TRACERD_CUDA_INCLUDE_DIRS})
target_link_libraries(standin_driver PUBLIC tracerd_proto ${CMAKE_DL_LIBS})

add_library(standin_cupti_objects OBJECT buffers.cc cupti.cc)
set_target_properties(standin_cupti_objects PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(standin_cupti_objects PUBLIC standin_driver Threads::Threads)

add_library(standin_cupti SHARED)
set_target_properties(standin_cupti PROPERTIES OUTPUT_NAME cupti SOVERSION 13)
target_link_libraries(standin_cupti PUBLIC standin_cupti_objects)

# torch links to the whole of the real libcupti.so.13, so beside torch it goes by another name.
add_library(standin_cupti_renamed SHARED)
set_target_properties(standin_cupti_renamed PROPERTIES OUTPUT_NAME cupti-standin)
target_link_libraries(standin_cupti_renamed PUBLIC standin_cupti_objects)

add_library(standin_runtime SHARED runtime.cc)
set_target_properties(standin_runtime PROPERTIES OUTPUT_NAME runtime-standin)
target_link_libraries(standin_runtime PRIVATE standin_driver)

add_executable(replay replay.cc)
target_link_libraries(replay PRIVATE standin_cupti tracerd_agent)

if(TRACERD_NVTX_DIR)
  add_executable(replay_nvtx replay.cc)
  target_compile_definitions(replay_nvtx PRIVATE NVTX)
  target_link_libraries(replay_nvtx PRIVATE standin_cupti)
  add_executable(nvtx_job ../e2e/nvtx_job.cc)
  target_link_libraries(nvtx_job PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
  foreach(program replay_nvtx nvtx_job)
    target_include_directories(${program} SYSTEM PRIVATE ${TRACERD_NVTX_DIR})
  endforeach()
endif()

find_path(TRACERD_NVML_DIR nvml.h HINTS ${TRACERD_CUDA_INCLUDE_DIRS})
if(TRACERD_NVML_DIR)
  add_library(standin_nvml SHARED nvml.cc)
  set_target_properties(standin_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1)
  target_include_directories(standin_nvml SYSTEM PRIVATE ${TRACERD_NVML_DIR})
  target_link_libraries(standin_nvml PRIVATE tracerd_proto)
else()
  tracerd_left_out("the stand-in for NVML, which needs nvml.h" "Set CUDA_HOME, or run ./dev build.")
endif()

add_library(standin_allocator SHARED allocator.cc)
target_link_libraries(standin_allocator PRIVATE tracerd_proto tracerd_agent)

add_library(cupti_layouts OBJECT layouts.cc)
target_link_libraries(cupti_layouts PRIVATE standin_driver)
find_path(TRACERD_CUPTI_12_DIR cupti_activity.h NO_DEFAULT_PATH
          PATHS ${TRACERD_CUDA_HOME}/../../../cuda12/nvidia/cuda_cupti/include)
if(TRACERD_CUPTI_12_DIR)
  add_library(cupti_12_layouts OBJECT layouts.cc)
  target_include_directories(cupti_12_layouts SYSTEM BEFORE PRIVATE ${TRACERD_CUPTI_12_DIR})
  target_compile_definitions(cupti_12_layouts PRIVATE TRACERD_EXPECTED_CUPTI=18)
  target_link_libraries(cupti_12_layouts PRIVATE standin_driver)
else()
  tracerd_left_out("the check against CUPTI 12.1's headers" "Run ./dev build.")
endif()

tracerd_add_test(standin_test LIBRARIES standin_cupti SOURCES standin_test.cc)
