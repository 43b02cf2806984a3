# What `cmake --install`, the .deb and the wheel hold beside the programs. All of it is relocatable.
include(CMakePackageConfigHelpers)

set(staged_dir ${PROJECT_BINARY_DIR}/lib/tracerd)
install(DIRECTORY ${staged_dir} DESTINATION lib PATTERN __pycache__ EXCLUDE)
install(DIRECTORY agent/include/ DESTINATION include)
install(FILES proto/tracerd.proto DESTINATION share/tracerd)

install(TARGETS tracerd_agent EXPORT tracerd
        LIBRARY DESTINATION lib NAMELINK_SKIP INCLUDES DESTINATION include)
install(EXPORT tracerd NAMESPACE tracerd:: FILE tracerd-config.cmake DESTINATION lib/cmake/tracerd)
write_basic_package_version_file(tracerd-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/tracerd-config-version.cmake DESTINATION lib/cmake/tracerd)

if(SKBUILD)
  # This copy is the environment's. The one in lib/tracerd/python is what `tracectl run` puts on any
  # Python's path, where the whole of site-packages would shadow the job's own packages.
  install(DIRECTORY ${staged_dir}/python/tracerd DESTINATION ${SKBUILD_PLATLIB_DIR}
          PATTERN __pycache__ EXCLUDE)
  install(FILES deploy/packaging/tracerd.pth DESTINATION ${SKBUILD_PLATLIB_DIR})
else()
  # A wheel cannot hold the link that -ltracerd needs.
  install(TARGETS tracerd_agent LIBRARY DESTINATION lib NAMELINK_ONLY)
  configure_file(cmake/tracerd.pc.in tracerd.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/tracerd.pc DESTINATION lib/pkgconfig)
endif()
