tracerd_add_precompiled(plain)
tracerd_add_room(base USES proto PRECOMPILED plain LIBRARIES absl::cord PkgConfig::isal PkgConfig::zstd)
target_link_libraries(tracerd_base PUBLIC absl::flat_hash_map absl::statusor absl::strings fmt::fmt)

# demangle.cc needs a function that only the static C++ runtime has. Linking all of that would give
# the programs a second copy of exception handling, so this takes the one object.
execute_process(COMMAND ${CMAKE_CXX_COMPILER} -print-file-name=libsupc++.a
                OUTPUT_VARIABLE runtime OUTPUT_STRIP_TRAILING_WHITESPACE)
execute_process(COMMAND ${CMAKE_AR} xo ${runtime} cp-demangle.o
                WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR} COMMAND_ERROR_IS_FATAL ANY)
target_sources(tracerd_base PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/cp-demangle.o)
