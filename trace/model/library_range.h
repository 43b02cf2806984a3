// The NVTX ranges that libraries put around their own calls. roles.cc knows their names.
#pragma once

#include <string_view>

namespace tracerd::model {

// Of the kOther tracks that hold them.
inline constexpr std::string_view kLibraryCategory = "cuda_library";

// The name begins with its NVTX domain.
bool IsLibraryRange(std::string_view name);

}  // namespace tracerd::model
