# The page, with its style and scripts inside it, as a string literal.
set(scripts parts.js overview.js steps.js flames.js timeline.js tables.js requests.js main.js)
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

tracerd_add_room(client/report USES client/launch client/output trace/export PRECOMPILED client
                 LIBRARIES PkgConfig::httplib)
target_include_directories(tracerd_client_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
