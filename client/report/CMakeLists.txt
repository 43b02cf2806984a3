# The page, with its style and scripts inside it, as a string literal.
set(scripts parts.js overview.js steps.js flames.js timeline.js tables.js main.js)
set(SCRIPT "")
foreach(script IN LISTS scripts)
  file(READ ${script} text)
  string(APPEND SCRIPT "${text}\n")
endforeach()
file(READ page.css STYLE)
file(READ page.html PAGE)
set(DATA "@DATA@")
string(CONFIGURE "${PAGE}" PAGE @ONLY)
file(CONFIGURE OUTPUT report_page.inc CONTENT "R\"page(@PAGE@)page\"\n" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS page.html page.css ${scripts})

target_sources(tracerd_client PRIVATE flames.cc report.cc step_timeline.cc)
set_source_files_properties(report.cc TARGET_DIRECTORY tracerd_client
  PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
