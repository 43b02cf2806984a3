// Names to replace wherever they stand as whole words, at a cost that follows the text's length and
// not their number.
#pragma once

#include <set>
#include <string>
#include <string_view>

namespace tracerd::edit {

class NameSet {
 public:
  // One that is too long for a directory's or a host's name is ignored.
  void Add(std::string_view name);

  // Of several that start at one place, the longest is replaced.
  std::string Replace(std::string_view text, std::string_view with) const;

 private:
  // 0 if `text` starts with none.
  size_t LengthOfNameAt(std::string_view text) const;

  std::set<std::string, std::less<>> names_;
};

}  // namespace tracerd::edit
