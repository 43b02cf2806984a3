add_library(tracerd_diff STATIC align_lines.cc diff.cc step_samples.cc)
target_link_libraries(tracerd_diff PUBLIC tracerd_explain)
