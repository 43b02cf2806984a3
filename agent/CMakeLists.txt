add_library(tracerd_agent_objects OBJECT
  core/agent.cc
  core/c_api.cc
  core/daemon_socket.cc
  core/dictionary.cc
  core/guest.cc
  core/identity.cc
  core/plugin.cc
  core/region.cc
  core/ring_writer.cc
  core/schedule.cc
  python/builtins.cc
  python/call_events.cc
  python/call_hooks.cc
  python/exports.cc
  python/interpreter.cc
  python/known_code.cc
  python/module_hook.cc
  python/module_names.cc
  python/python_source.cc
  python/stack_walker.cc)
if(TRACERD_CUDA_INCLUDE_DIRS)
  target_sources(tracerd_agent_objects PRIVATE
    cupti/buffer_pool.cc
    cupti/collection.cc
    cupti/cupti_source.cc
    cupti/library.cc
    cupti/record_forwarder.cc)
  target_include_directories(tracerd_agent_objects SYSTEM PRIVATE ${TRACERD_CUDA_INCLUDE_DIRS})
  find_path(TRACERD_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${TRACERD_CUDA_INCLUDE_DIRS})
  if(TRACERD_NVTX_DIR)
    target_sources(tracerd_agent_objects PRIVATE nvtx/injection.cc)
    target_include_directories(tracerd_agent_objects SYSTEM PRIVATE ${TRACERD_NVTX_DIR})
  else()
    tracerd_left_out("NVTX ranges, which need NVTX's headers" "Set CUDA_HOME, or run ./dev build.")
  endif()
else()
  target_sources(tracerd_agent_objects PRIVATE cupti/cupti_absent.cc)
endif()
set_target_properties(tracerd_agent_objects PROPERTIES
  POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_compile_options(tracerd_agent_objects PRIVATE -fno-plt -fno-semantic-interposition)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(tracerd_agent_objects PRIVATE -mprfchw)
endif()
target_link_libraries(tracerd_agent_objects PUBLIC tracerd_abi Threads::Threads ${CMAKE_DL_LIBS})

add_library(tracerd_agent SHARED)
target_link_libraries(tracerd_agent PRIVATE tracerd_agent_objects)
target_include_directories(tracerd_agent INTERFACE
  $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>)
set_target_properties(tracerd_agent PROPERTIES
  OUTPUT_NAME tracerd EXPORT_NAME tracerd SOVERSION 1
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# nodelete: our threads and handlers outlive any dlclose.
target_link_options(tracerd_agent PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
if(NOT TRACERD_SANITIZE)
  # A job may bring an older libstdc++ than ours.
  target_link_options(tracerd_agent PRIVATE -static-libstdc++ LINKER:--no-undefined
                      LINKER:--gc-sections)
endif()

# Never built here, but listed so that clang-tidy and editors know their flags.
add_library(tracerd_agent_alternatives OBJECT EXCLUDE_FROM_ALL cupti/cupti_absent.cc)
target_link_libraries(tracerd_agent_alternatives PRIVATE tracerd_abi)
if(TARGET tracerd_torch)
  target_sources(tracerd_agent_alternatives PRIVATE torch/adapter.cc)
  target_link_libraries(tracerd_agent_alternatives PRIVATE tracerd_torch)
  target_compile_definitions(tracerd_agent_alternatives PRIVATE USE_DISTRIBUTED)
  if(TRACERD_CUDA_INCLUDE_DIRS)
    target_compile_definitions(tracerd_agent_alternatives PRIVATE TRACERD_WITH_CUDA)
    target_include_directories(tracerd_agent_alternatives SYSTEM PRIVATE ${TRACERD_CUDA_INCLUDE_DIRS})
  endif()
endif()

# The Python package, and the source that it compiles against each torch.
set(private_dir ${PROJECT_BINARY_DIR}/lib/tracerd)
set(staged "")
function(stage source destination)
  add_custom_command(OUTPUT ${destination} DEPENDS ${source}
                     COMMAND ${CMAKE_COMMAND} -E copy ${source} ${destination})
  set(staged ${staged} ${destination} PARENT_SCOPE)
endfunction()
file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}
     python/*.py python/tracerd/*.py python/tracerd/py.typed)
foreach(file ${python_files})
  stage(${CMAKE_CURRENT_SOURCE_DIR}/${file} ${private_dir}/${file})
endforeach()
file(GLOB adapter_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} torch/*)
foreach(file ${adapter_files} agent/core/plugin.h proto/shm_abi.h proto/sources.h)
  stage(${PROJECT_SOURCE_DIR}/${file} ${private_dir}/adapter/${file})
endforeach()
foreach(file tracerd.h tracerd.hpp)
  stage(${CMAKE_CURRENT_SOURCE_DIR}/include/${file} ${PROJECT_BINARY_DIR}/include/${file})
endforeach()
add_custom_target(tracerd_staged_files ALL DEPENDS ${staged})
