// Which of a repository's files a run needs. Repositories often hold the same weights in several formats.
#pragma once

#include <array>
#include <compare>
#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

inline constexpr std::array kLicenseFiles = {"LICENSE",    "LICENSE.txt", "LICENSE.md",   "NOTICE",
                                             "NOTICE.txt", "NOTICE.md",   "USE_POLICY.md"};

enum class Wanted { model, model_without_weights, model_with_licenses, gguf, adapter };

struct FileQuery {
  std::string repo;
  Wanted wanted = Wanted::model;
  std::string gguf_file;

  auto operator<=>(const FileQuery&) const = default;
};

// Whether `file` is `wanted` or, for a name such as "name-00001-of-00003.gguf", another of its parts.
bool is_same_gguf(std::string_view wanted, std::string_view file);

// `fetch` makes one of `files` local; it is called for a sharded model's index. Throws if something needed is absent.
std::vector<std::string> select_files(const FileQuery& query, const std::set<std::string>& files,
                                      const std::function<std::filesystem::path(const std::string&)>& fetch);

}  // namespace millrace
