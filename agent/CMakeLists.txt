tracerd_declare_room(agent/include)
add_library(tracerd_agent_include INTERFACE)

tracerd_add_room(agent/core OBJECT USES agent/include wire)
tracerd_add_room(agent/cupti OBJECT USES agent/core)
tracerd_add_room(agent/python OBJECT USES agent/cupti)
tracerd_add_room(agent/nvtx OBJECT USES agent/core)
tracerd_declare_room(agent/torch USES agent/core)
set(rooms tracerd_agent_core tracerd_agent_python tracerd_agent_cupti)

get_target_property(cupti_sources tracerd_agent_cupti SOURCES)
if(TRACERD_CUDA_INCLUDE_DIRS)
  list(FILTER cupti_sources EXCLUDE REGEX "/cupti_absent.cc$")
  target_include_directories(tracerd_agent_cupti SYSTEM PRIVATE ${TRACERD_CUDA_INCLUDE_DIRS})
  find_path(TRACERD_NVTX_DIR nvtx3/nvToolsExt.h HINTS ${TRACERD_CUDA_INCLUDE_DIRS})
  if(TRACERD_NVTX_DIR)
    list(APPEND rooms tracerd_agent_nvtx)
    target_include_directories(tracerd_agent_nvtx SYSTEM PRIVATE ${TRACERD_NVTX_DIR})
  else()
    tracerd_left_out("NVTX ranges, which need NVTX's headers" "Set CUDA_HOME, or run ./dev build.")
  endif()
else()
  set(cupti_sources cupti/cupti_absent.cc)
endif()
set_property(TARGET tracerd_agent_cupti PROPERTY SOURCES ${cupti_sources})
set_property(TARGET tracerd_agent_nvtx PROPERTY EXCLUDE_FROM_ALL ON)

add_library(tracerd_agent_objects INTERFACE)
target_link_libraries(tracerd_agent_objects INTERFACE tracerd_wire Threads::Threads ${CMAKE_DL_LIBS})
foreach(room IN LISTS rooms)
  set_target_properties(${room} PROPERTIES
    POSITION_INDEPENDENT_CODE ON CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
  target_compile_options(${room} PRIVATE -fno-plt -fno-semantic-interposition)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
    target_compile_options(${room} PRIVATE -mprfchw)
  endif()
  target_sources(tracerd_agent_objects INTERFACE $<TARGET_OBJECTS:${room}>)
endforeach()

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
target_link_libraries(tracerd_agent_alternatives PRIVATE tracerd_proto)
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
foreach(file ${adapter_files} agent/core/plugin.h proto/shm_abi.h proto/sources.h
        proto/stored_values.h proto/views.h)
  stage(${PROJECT_SOURCE_DIR}/${file} ${private_dir}/adapter/${file})
endforeach()
foreach(file tracerd.h tracerd.hpp)
  stage(${CMAKE_CURRENT_SOURCE_DIR}/include/${file} ${PROJECT_BINARY_DIR}/include/${file})
endforeach()
add_custom_target(tracerd_staged_files ALL DEPENDS ${staged})
