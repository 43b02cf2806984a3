// The ops that `--no-views` leaves out. The adapter hides them from torch's observers where it can,
// and the daemon drops those that are still written.
#pragma once

#include <array>
#include <string_view>

#include "proto/sources.h"

namespace tracerd {

// In a capture's SourceSet, since 3.4. An older agent ignores it.
inline constexpr SourceSet kSkipViews = kSkipInnerOps << 1;

struct ViewOp {
  const char* name;
  const char* overload;
  // Autograd may make a backward op for it, which finds its line through this one.
  bool has_gradient;
};

inline constexpr std::array kViewOps = {
    ViewOp{"aten::empty", "memory_format", false},
    ViewOp{"aten::empty_like", "", false},
    ViewOp{"aten::empty_strided", "", false},
    ViewOp{"aten::new_empty", "", false},
    ViewOp{"aten::new_empty_strided", "", false},
    ViewOp{"aten::detach", "", false},
    ViewOp{"aten::resolve_conj", "", false},
    ViewOp{"aten::resolve_neg", "", false},
    ViewOp{"aten::as_strided", "", true},
    ViewOp{"aten::view", "", true},
    ViewOp{"aten::view_as", "", true},
    ViewOp{"aten::_unsafe_view", "", true},
    ViewOp{"aten::_reshape_alias", "", true},
    ViewOp{"aten::alias", "", true},
    ViewOp{"aten::t", "", true},
    ViewOp{"aten::transpose", "int", true},
    ViewOp{"aten::permute", "", true},
    ViewOp{"aten::expand", "", true},
    ViewOp{"aten::expand_as", "", true},
    ViewOp{"aten::select", "int", true},
    ViewOp{"aten::slice", "Tensor", true},
    ViewOp{"aten::narrow", "", true},
    ViewOp{"aten::squeeze", "dim", true},
    ViewOp{"aten::unsqueeze", "", true},
    ViewOp{"aten::unflatten", "int", true},
    ViewOp{"aten::unbind", "int", true},
    ViewOp{"aten::split", "Tensor", true},
    ViewOp{"aten::split_with_sizes", "", true},
    ViewOp{"aten::chunk", "", true},
};

// Autograd reports this from inside aten::detach, past the dispatcher.
inline constexpr ViewOp kInnerDetach{"detach", "", false};

// Null if the op is none of those. It stands for every overload of its name.
constexpr const ViewOp* FindViewOp(std::string_view name) {
  for (const ViewOp& op : kViewOps) {
    if (name == op.name) return &op;
  }
  return name == kInnerDetach.name ? &kInnerDetach : nullptr;
}

}  // namespace tracerd
