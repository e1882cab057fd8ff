#include "hub/cache.h"

#include <unistd.h>

#include <fstream>
#include <system_error>

#include "base/error.h"
#include "hub/names.h"

namespace millrace {
namespace {

namespace fs = std::filesystem;

// Beside `path`, so that a rename replaces it in one step.
fs::path scratch_beside(const fs::path& path) { return path.string() + "." + std::to_string(getpid()) + ".tmp"; }

}  // namespace

uint64_t size_on_disk(const fs::path& path) {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  return error ? 0 : size;
}

void make_parent_folders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  if (error)
    fail("cannot create {}: {}. Set HF_HOME to a folder that you may write to", path.parent_path().string(),
         error.message());
}

RepoCache::RepoCache(const fs::path& cache, const std::string& repo) : repo_(repo) {
  const std::string name = "models--" + std::string(repo).replace(repo.find('/'), 1, "--");
  folder_ = cache / name;
  locks_ = cache / ".locks" / name;
}

std::optional<std::string> RepoCache::find_commit(const std::string& revision) const {
  std::string commit = revision;
  if (!is_hash(revision, kSha1Digits)) std::ifstream(folder_ / "refs" / revision) >> commit;
  return is_hash(commit, kSha1Digits) ? std::optional(commit) : std::nullopt;
}

void RepoCache::record_commit(const std::string& revision, const std::string& commit) const {
  if (find_commit(revision) == commit) return;  // So that a complete cache may be read-only.
  const fs::path ref = folder_ / "refs" / revision;
  make_parent_folders(ref);
  if (!(std::ofstream(scratch_beside(ref)) << commit << std::flush))
    fail("cannot write {}: {}", ref.string(), system_error_text());
  fs::rename(scratch_beside(ref), ref);
}

fs::path RepoCache::snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

std::set<std::string> RepoCache::list_files(const std::string& commit) const {
  std::set<std::string> files;
  const fs::path root = snapshot(commit);
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root, absent)) {
    if (entry.is_regular_file(absent)) files.insert(entry.path().lexically_relative(root).string());
  }
  return files;
}

bool RepoCache::holds(const std::string& commit, const RemoteFile& file) const {
  std::error_code absent;
  return fs::file_size(snapshot(commit) / file.path, absent) == file.size && !absent;
}

fs::path RepoCache::blob(const RemoteFile& file) const {
  if (!is_hash(file.hash, kSha1Digits) && !is_hash(file.hash, kSha256Digits)) {
    fail(
        "the hub gives no valid hash for {} of {}. It withholds those of a gated model: accept the licence on the "
        "model's page, and set HF_TOKEN",
        file.path, repo_);
  }
  return folder_ / "blobs" / file.hash;
}

fs::path RepoCache::lock(const RemoteFile& file) const { return locks_ / (blob(file).filename().string() + ".lock"); }

void RepoCache::link(const std::string& commit, const RemoteFile& file) const {
  MILLRACE_CHECK(is_contained_path(file.path) && is_hash(commit, kSha1Digits));
  const fs::path path = snapshot(commit) / file.path;
  const fs::path scratch = scratch_beside(path);
  make_parent_folders(path);
  fs::remove(scratch);
  std::error_code no_links;  // As on some network drives.
  fs::create_symlink(blob(file).lexically_relative(path.parent_path()), scratch, no_links);
  fs::rename(no_links ? blob(file) : scratch, path);
}

}  // namespace millrace
