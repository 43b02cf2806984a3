set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/standin)

add_library(standin_driver SHARED driver.cc)
set_target_properties(standin_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_include_directories(standin_driver SYSTEM PUBLIC ${TRACERD_CUDA_INCLUDE_DIRS})
target_link_libraries(standin_driver PUBLIC tracerd_abi)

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

add_executable(replay replay.cc)
target_link_libraries(replay PRIVATE standin_cupti tracerd_agent)

tracerd_add_test(standin_test LIBRARIES standin_cupti SOURCES standin_test.cc)
