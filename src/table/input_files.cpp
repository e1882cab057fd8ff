#include "table/input_files.h"

#include <fnmatch.h>
#include <glob.h>

#include <algorithm>
#include <charconv>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/names.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

constexpr std::u32string_view kTableExtensions[] = {U".csv",  U".tsv",     U".jsonl", U".ndjson",
                                                    U".json", U".parquet", U".xlsx",  U".xlsm"};

bool is_pattern(const fs::path& path) {
  std::error_code absent;
  return path.string().find_first_of("*?[") != std::string::npos && !exists(path, absent);
}

bool is_left_out(const fs::path& path, const InputOptions& options) {
  const std::string name = path.filename();
  const bool is_note = name.starts_with('_') && name.find('=') == name.npos && !options.documents;
  return name.starts_with('.') || name.starts_with("~$") || is_note;
}

std::string decode_percents(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const char* digits = text.data() + at + 1;
    unsigned code = 0;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() && std::from_chars(digits, digits + 2, code, 16).ptr == digits + 2;
    plain += is_escape ? static_cast<char>(code) : text[at];
    at += is_escape ? 2 : 0;
  }
  return plain;
}

// As Hive, Spark and pyarrow lay out a partitioned table.
InputFile with_partition(const fs::path& path, const fs::path& root) {
  InputFile file{path};
  for (const fs::path& folder : path.parent_path().lexically_relative(root)) {
    const std::string_view name = folder.native();
    const size_t equals = name.find('=');
    if (equals == 0 || equals == name.npos) continue;
    const std::string_view value = name.substr(equals + 1);
    file.partition.emplace_back(decode_percents(name.substr(0, equals)),
                                value == "__HIVE_DEFAULT_PARTITION__" ? "" : decode_percents(value));
  }
  return file;
}

void add_folder(const fs::path& folder, const InputOptions& options, std::vector<fs::path>& paths, int depth = 0) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) fail("cannot read the folder {}: {}", folder.string(), error.message());
  if (depth > 32) fail("the folder {} lies too deep: is there a loop of links?", folder.string());
  for (const fs::directory_entry& entry : entries) {
    if (is_left_out(entry.path(), options)) continue;
    if (entry.is_directory()) {
      add_folder(entry.path(), options, paths, depth + 1);
    } else if (options.documents || std::ranges::count(kTableExtensions, inner_extension(entry.path())) > 0) {
      paths.push_back(entry.path());
    } else {
      fail("{} is not a table, by its name. Give a pattern such as '{}', or --documents if each file is a row.",
           entry.path().string(), (folder / "*.csv").string());
    }
  }
}

void add_matches(const fs::path& pattern, const InputOptions& options, std::vector<fs::path>& paths) {
  if (pattern.string().find("**") != std::string::npos)
    fail_usage("a pattern cannot hold **. A folder is read with all that lies below it");
  glob_t found{};
  const std::unique_ptr<glob_t, void (*)(glob_t*)> release(&found, globfree);
  glob(pattern.c_str(), GLOB_NOSORT, nullptr, &found);
  for (const fs::path match : std::span(found.gl_pathv, found.gl_pathc)) {
    if (is_left_out(match, options) && !is_left_out(pattern, options)) continue;
    is_directory(match) ? add_folder(match, options, paths) : paths.push_back(match);
  }
}

}  // namespace

std::vector<InputFile> list_input_files(const InputOptions& options) {
  std::vector<InputFile> files;
  std::set<fs::path> seen;
  for (const fs::path& given : options.paths) {
    std::vector<fs::path> paths;
    fs::path root = given;
    std::error_code absent;
    if (is_pattern(given)) {
      add_matches(given, options, paths);
      while (is_pattern(root)) root = root.parent_path();
    } else if (is_directory(given, absent)) {
      add_folder(given, options, paths);
    } else {
      paths = {given};
    }
    if (paths.empty()) fail("{} {} no file", given.string(), is_pattern(given) ? "matches" : "holds");
    std::ranges::sort(paths);
    for (const fs::path& path : paths) {
      if (!seen.insert(absolute(path).lexically_normal()).second)
        fail_usage("{} is among the inputs twice", path.string());
      files.push_back(with_partition(path, root));
    }
  }
  return files;
}

bool would_be_input(const fs::path& path, const InputOptions& options) {
  const fs::path whole = absolute(path).lexically_normal();
  return std::ranges::any_of(options.paths, [&](const fs::path& given) {
    return is_pattern(given) &&
           fnmatch(absolute(given).lexically_normal().c_str(), whole.c_str(), FNM_PATHNAME | FNM_PERIOD) == 0;
  });
}

std::u32string inner_extension(const fs::path& path) {
  const std::u32string outer = fold_name(path.extension().string());
  return outer == U".gz" || outer == U".zst" ? fold_name(path.stem().extension().string()) : outer;
}

}  // namespace millrace
