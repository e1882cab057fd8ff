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

enum class WantedFiles { model, model_without_weights, model_with_licenses, gguf, adapter };

struct FileQuery {
  std::string repo;
  WantedFiles wanted = WantedFiles::model;
  std::string gguf_file;

  auto operator<=>(const FileQuery&) const = default;
};

// Whether `file` is `wanted` or, for a name such as "name-00001-of-00003.gguf", another of its parts.
bool is_same_gguf(std::string_view wanted, std::string_view file);

// The file that `wanted` names, or else the only one whose name holds it as a type, as in "Q4_K_M"; of a split file,
// the first part. Throws if there is none, or several.
std::string find_gguf(const std::string& repo, const std::string& wanted, const std::set<std::string>& files);

// Those that a repository is likely to have, for a hub that lists none. An index names more.
std::vector<std::string> usual_files(const FileQuery& query);
std::set<std::string> indexed_shards(const std::filesystem::path& index_path, const std::string& repo);

inline constexpr const char* kShardIndexFile = "model.safetensors.index.json";
inline constexpr const char* kConsolidatedFile = "consolidated.safetensors";

// `fetch` makes one of `files` local; it is called for a sharded model's index. Throws if something needed is absent.
std::vector<std::string> select_files(const FileQuery& query, const std::set<std::string>& files,
                                      const std::function<std::filesystem::path(const std::string&)>& fetch);

}  // namespace millrace
