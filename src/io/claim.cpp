#include "io/claim.h"

#include <fcntl.h>

#include <string>

#include "base/error.h"
#include "base/json_text.h"
#include "io/file.h"

namespace millrace {
namespace {

bool lies_in(const std::filesystem::path& path, const std::filesystem::path& folder) {
  std::error_code absent;
  if (!is_directory(folder, absent)) return false;
  for (auto above = weakly_canonical(absolute(path), absent); above.has_relative_path();) {
    above = above.parent_path();
    if (equivalent(above, folder, absent)) return true;
  }
  return false;
}

}  // namespace

void require_apart(const std::filesystem::path& written, std::string_view flag,
                   std::span<const std::filesystem::path> read) {
  std::error_code absent;
  if (written.empty() || is_other(written, absent)) return;
  for (const std::filesystem::path& path : read) {
    if (path.empty()) continue;
    if (is_same_file(written, path)) fail("{} would overwrite {}, which this command uses", flag, path.string());
    if (lies_in(written, path)) {
      fail("{} would write into {}, a folder that this command reads. Choose a place outside it", flag, path.string());
    }
  }
}

bool is_result_file(std::string_view start, std::string_view command) {
  const JsonMembers object = split_json_object(start);
  return !object.find("format").empty() && object.find("command") == json_string(command);
}

std::filesystem::path free_name_aside(const std::filesystem::path& path) {
  std::filesystem::path aside = with_suffix(path, ".saved");
  for (int copy = 2; exists(symlink_status(aside)); ++copy) aside = with_suffix(path, ".saved" + std::to_string(copy));
  return aside;
}

void require_own_kind(const std::filesystem::path& written, std::string_view flag,
                      const std::function<bool(std::string_view start)>& is_own) {
  if (written.empty() || is_stream(written)) return;
  if (is_directory(written)) fail("{} needs a file, and {} is a folder", flag, written.string());
  const std::filesystem::path folder = absolute(written).parent_path();
  if (!is_directory(folder)) fail("the folder for {}, {}, does not exist", flag, folder.string());
  require_writable_folder_of(written);
  if (!exists(written)) return;
  const std::string start = File(written, O_RDONLY).read(0, size_t{64} << 10);
  if (!start.empty() && !is_own(start)) {
    fail("{} would overwrite {}, which is not an earlier output of this kind. Choose another name, or remove that file",
         flag, written.string());
  }
}

}  // namespace millrace
