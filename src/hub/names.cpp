#include "hub/names.h"

#include <algorithm>
#include <cctype>
#include <string>

namespace millrace {

bool is_repo_name(std::string_view name) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.' || c == '/';
  };
  // The cache spells the slash as two hyphens.
  return std::ranges::all_of(name, allowed) && std::ranges::count(name, '/') == 1 && is_contained_path(name) &&
         !name.starts_with('.') && name.find("--") == std::string_view::npos;
}

bool is_contained_path(std::string_view path) {
  const std::string framed = "/" + std::string(path) + "/";
  const auto holds = [&](const char* piece) { return framed.find(piece) != std::string::npos; };
  return !holds("//") && !holds("/./") && !holds("/../") && !holds("\\") &&
         std::ranges::none_of(path, [](unsigned char c) { return std::iscntrl(c) != 0; });
}

bool is_hash(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace millrace
