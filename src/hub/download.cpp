#include "hub/download.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <vector>

#include "base/error.h"
#include "base/log.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "hub/names.h"
#include "hub/sha.h"

namespace millrace {
namespace {

constexpr int kParallelDownloads = 4;

// Unwinds a download because another one has failed.
struct Abandoned {};

std::filesystem::path partial_path(const std::filesystem::path& blob) { return blob.string() + ".incomplete"; }

bool is_whole(const std::filesystem::path& blob, const RemoteFile& file) {
  return std::filesystem::exists(blob) && size_on_disk(blob) == file.size;
}

class WritableFile {
 public:
  explicit WritableFile(const std::filesystem::path& path) : path_(path) {
    make_parent_folders(path);
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    check(descriptor_ >= 0);
  }
  ~WritableFile() { close(descriptor_); }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  int descriptor() const { return descriptor_; }

  void check(bool succeeded) const {
    if (!succeeded) fail("cannot write {}: {}. HF_HOME chooses another place", path_.string(), system_error_text());
  }

 private:
  std::filesystem::path path_;
  int descriptor_ = -1;
};

// A blob's ".incomplete" file, and the hash of what it holds so far. Some cluster file systems grant every lock, so
// another process may be writing it too. Each byte therefore goes to its own place, and the file never shrinks below
// its full size.
class PartialBlob {
 public:
  PartialBlob(const std::filesystem::path& path, const RemoteFile& file, Progress& progress)
      : file_(file), progress_(progress), out_(path), hash_(fresh_hash()) {
    std::vector<char> buffer(size_t{1} << 20);
    while (const ssize_t got = read(out_.descriptor(), buffer.data(), buffer.size())) {
      out_.check(got > 0);
      hash_.update({buffer.data(), static_cast<size_t>(got)});
      size_ += got;
    }
  }

  uint64_t size() const { return size_; }

  void write(uint64_t offset, std::string_view bytes) {
    if (offset != size_) clear();
    MILLRACE_CHECK(offset == size_);
    hash_.update(bytes);
    progress_.advance(std::ssize(bytes));
    while (!bytes.empty()) {
      const ssize_t written = pwrite(out_.descriptor(), bytes.data(), bytes.size(), static_cast<off_t>(size_));
      out_.check(written > 0);
      size_ += written;
      bytes.remove_prefix(written);
    }
  }

  // Goes back to the start if the file is not what the hub lists.
  bool verify() {
    if (size_ != file_.size || hash_.finish() != file_.hash) {
      clear();
      return false;
    }
    out_.check(ftruncate(out_.descriptor(), static_cast<off_t>(size_)) == 0 && fsync(out_.descriptor()) == 0);
    return true;
  }

  // A process that shared the file may have been first, and a third may have begun another under the old name.
  void rename_to(const std::filesystem::path& blob) const {
    if (!is_whole(blob, file_)) std::filesystem::rename(partial_path(blob), blob);
  }

 private:
  Sha fresh_hash() const {
    if (file_.hash.size() == kSha256Digits) return Sha(Sha::Kind::sha256);
    Sha hash(Sha::Kind::sha1);
    hash.update("blob " + std::to_string(file_.size) + '\0');
    return hash;
  }

  void clear() {
    progress_.advance(-static_cast<int64_t>(size_));
    size_ = 0;
    hash_ = fresh_hash();
  }

  const RemoteFile& file_;
  Progress& progress_;
  WritableFile out_;
  Sha hash_;
  uint64_t size_ = 0;
};

struct Downloads {
  const HubClient& client;
  const RepoCache& cache;
  const std::string& commit;
  Progress& progress;
  std::atomic<bool> failed = false;

  void fetch(const RemoteFile& file) {
    const WritableFile lock(cache.lock(file));
    if (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
      log_info("Waiting for another process that is downloading {}", file.path);
      lock.check(flock(lock.descriptor(), LOCK_EX) == 0);
    }
    const std::filesystem::path blob = cache.blob(file);
    if (is_whole(blob, file)) return;

    PartialBlob partial(partial_path(blob), file, progress);
    const auto complete = [&] {
      client.download(commit, file, partial.size(), [&](uint64_t offset, std::string_view bytes) {
        if (failed) throw Abandoned{};
        partial.write(offset, bytes);
      });
      return partial.verify();
    };
    // What an earlier process left may be the damaged part, so that case gets a second try.
    const bool resumed = partial.size() > 0;
    if (!complete() && !(resumed && complete())) {
      std::filesystem::remove(partial_path(blob));
      fail(
          "the download of {} does not have the hash that the hub lists ({}), and was discarded. Try again, and if "
          "it recurs, check any proxy or mirror on the way",
          file.path, file.hash);
    }
    partial.rename_to(blob);
  }
};

void check_disk_space(const std::filesystem::path& blob, uint64_t needed, const std::string& label) {
  make_parent_folders(blob);
  std::error_code unknown;
  const uint64_t available = std::filesystem::space(blob.parent_path(), unknown).available;
  // Some network drives report no size at all.
  if (!unknown && available > 0 && needed > available) {
    fail("{} needs {} more on the disk of {}, which has {} free. Make room, or set HF_HOME to another disk", label,
         format_bytes(needed), blob.parent_path().string(), format_bytes(available));
  }
}

}  // namespace

void download_blobs(const HubClient& client, const RepoCache& cache, const std::string& commit,
                    std::span<const RemoteFile> files, const std::string& label) {
  if (files.empty()) return;
  uint64_t total = 0;
  uint64_t done = 0;
  for (const RemoteFile& file : files) {
    const std::filesystem::path blob = cache.blob(file);
    total += file.size;
    done += std::min(file.size, std::max(size_on_disk(blob), size_on_disk(partial_path(blob))));
  }
  check_disk_space(cache.blob(files.front()), total - done, label);

  Progress progress("Downloading " + label, static_cast<int64_t>(total), "bytes", static_cast<int64_t>(done));
  Downloads downloads = {client, cache, commit, progress};
  ThreadPool(kParallelDownloads).parallel_for(std::ssize(files), [&](int64_t index, int /*thread*/) {
    try {
      if (!downloads.failed) downloads.fetch(files[index]);
    } catch (...) {
      if (!downloads.failed.exchange(true)) throw;
    }
  });
}

}  // namespace millrace
