tracerd_add_room(probes USES trace/model wire PRECOMPILED plain
                 LIBRARIES PkgConfig::dw ${CMAKE_DL_LIBS})
