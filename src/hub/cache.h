// One repository's folder in the Hugging Face cache, laid out and locked as huggingface_hub does it:
//   models--org--name/blobs/HASH, snapshots/COMMIT/FILE (a link to a blob) and refs/REVISION (holds a commit).
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "hub/client.h"

namespace millrace {

class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo);

  std::optional<std::string> find_commit(const std::string& revision) const;
  void record_commit(const std::string& revision, const std::string& commit) const;

  std::filesystem::path snapshot(const std::string& commit) const;
  std::set<std::string> list_files(const std::string& commit) const;
  bool holds(const std::string& commit, const RemoteFile& file) const;

  // These three throw unless the file has a well-formed hash.
  std::filesystem::path blob(const RemoteFile& file) const;
  std::filesystem::path lock(const RemoteFile& file) const;
  void link(const std::string& commit, const RemoteFile& file) const;

 private:
  std::string repo_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

// 0 for a file that does not exist.
uint64_t size_on_disk(const std::filesystem::path& path);

void make_parent_folders(const std::filesystem::path& path);

}  // namespace millrace
