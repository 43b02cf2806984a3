# A room is a folder with one job, one target and one namespace. It may include its own files, those
# of the rooms that it USES, and those that they may include. cmake/check_rooms.py enforces that.

# tracerd_declare_room(NAME [PATHS prefix...] [USES room...])
# Tells lint of a room. Its files are those whose paths begin with NAME/, or with one of PATHS.
function(tracerd_declare_room name)
  cmake_parse_arguments(PARSE_ARGV 1 room "" "" "PATHS;USES")
  if(NOT room_PATHS)
    set(room_PATHS ${name}/)
  endif()
  string(REPLACE ";" " " line "${name} | ${room_PATHS} | ${room_USES}\n")
  set_property(GLOBAL APPEND_STRING PROPERTY TRACERD_ROOMS "${line}")
endfunction()

# tracerd_add_room(FOLDER [OBJECT] [USES room...] [LIBRARIES private...] [PRECOMPILED set])
# Also builds the folder's sources. The target of trace/store is tracerd_trace_store.
function(tracerd_add_room folder)
  cmake_parse_arguments(PARSE_ARGV 1 room "OBJECT" "PRECOMPILED" "USES;LIBRARIES")
  tracerd_declare_room(${folder} USES ${room_USES})
  string(REPLACE / _ target tracerd_${folder})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cc)
  if(room_OBJECT)
    add_library(${target} OBJECT ${sources})
  else()
    add_library(${target} STATIC ${sources})
  endif()
  list(TRANSFORM room_USES REPLACE / _)
  list(TRANSFORM room_USES PREPEND tracerd_)
  target_link_libraries(${target} PUBLIC ${room_USES} PRIVATE ${room_LIBRARIES})
  if(room_PRECOMPILED)
    tracerd_use_precompiled(${target} ${room_PRECOMPILED})
  endif()
endfunction()

function(tracerd_write_rooms)
  get_property(rooms GLOBAL PROPERTY TRACERD_ROOMS)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/rooms.txt CONTENT "${rooms}")
endfunction()
