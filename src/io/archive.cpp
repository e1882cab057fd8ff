#include "io/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <exception>
#include <memory>
#include <new>

#include "base/error.h"
#include "base/progress.h"

namespace millrace {
namespace {

constexpr size_t kUnpackBufferBytes = size_t{1} << 18;

// It reads at offsets of its own, so several can share a file.
class ArchiveReader {
 public:
  ArchiveReader(const File& file, bool is_one_stream) : file_(file) {
    if (!handle_) throw std::bad_alloc();
    archive_read_support_filter_gzip(get());
    archive_read_support_filter_zstd(get());
    if (is_one_stream) {
      archive_read_support_format_raw(get());
      archive_read_support_format_empty(get());
    } else {
      archive_read_support_format_zip_seekable(get());
      archive_read_support_format_tar(get());
    }
    archive_read_set_seek_callback(get(), seek);
    check(archive_read_open(get(), this, nullptr, fetch, nullptr));
  }

  archive_entry* next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(get(), &entry);
    if (status != ARCHIVE_WARN) check(status);  // It warns of names that the locale cannot spell.
    return status == ARCHIVE_EOF ? nullptr : entry;
  }

  void unpack(const ByteSink& sink) {
    std::string buffer(kUnpackBufferBytes, '\0');
    while (const la_ssize_t count = archive_read_data(get(), buffer.data(), buffer.size())) {
      check(count);
      sink({buffer.data(), static_cast<size_t>(count)});
    }
  }

 private:
  archive* get() const { return handle_.get(); }

  void check(la_ssize_t status) const {
    if (failure_) std::rethrow_exception(failure_);
    if (status >= 0) return;
    const char* reason = archive_error_string(get());
    fail("cannot unpack {}, which is damaged or was cut short: {}", file_.name(),
         reason != nullptr ? reason : "bad data");
  }

  static la_ssize_t fetch(archive* /*handle*/, void* context, const void** bytes) {
    auto& self = *static_cast<ArchiveReader*>(context);
    try {
      self.block_ = self.file_.read(self.offset_, kUnpackBufferBytes);
    } catch (...) {
      self.failure_ = std::current_exception();
      return ARCHIVE_FATAL;
    }
    self.offset_ += std::ssize(self.block_);
    *bytes = self.block_.data();
    return std::ssize(self.block_);
  }

  static la_int64_t seek(archive* /*handle*/, void* context, la_int64_t offset, int whence) {
    auto& self = *static_cast<ArchiveReader*>(context);
    const int64_t origin = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? self.offset_ : self.size_;
    if (offset < -origin || offset > self.size_) return ARCHIVE_FATAL;
    return self.offset_ = origin + offset;
  }

  const File& file_;
  const int64_t size_ = static_cast<int64_t>(file_.size());
  int64_t offset_ = 0;
  std::string block_;
  std::exception_ptr failure_;
  std::unique_ptr<archive, int (*)(archive*)> handle_{archive_read_new(), archive_read_free};
};

}  // namespace

File decompressed(File file, const std::filesystem::path& scratch_folder) {
  const std::string magic = file.read(0, 4);
  const bool is_zstd = magic == "\x28\xB5\x2F\xFD" || magic == "\x50\x2A\x4D\x18";  // pzstd starts with the latter.
  if (!is_zstd && !magic.starts_with("\x1F\x8B")) return file;
  File plain = File::scratch(scratch_folder);
  ArchiveReader reader(file, /*is_one_stream=*/true);
  if (reader.next() != nullptr) reader.unpack([&](std::string_view bytes) { plain.append(bytes); });
  return plain;
}

void read_archive(const File& archive, uint64_t most_bytes, const std::function<ByteSink(const std::string&)>& choose) {
  ArchiveReader reader(archive, /*is_one_stream=*/false);
  uint64_t unpacked = 0;
  const auto require_room = [&](uint64_t more) {
    if (more <= most_bytes - unpacked) return;
    fail("{} unpacks to more than the limit of {}", archive.name(), format_bytes(most_bytes));
  };
  while (archive_entry* entry = reader.next()) {
    const char* name = archive_entry_pathname(entry);
    if (name == nullptr || archive_entry_filetype(entry) != AE_IFREG) continue;
    const ByteSink sink = choose(name);
    if (!sink) continue;
    require_room(archive_entry_size(entry));
    reader.unpack([&](std::string_view bytes) {
      require_room(bytes.size());
      unpacked += bytes.size();
      sink(bytes);
    });
  }
}

void write_zip(std::span<const ZipEntry> entries, const ByteSink& sink) {
  std::string packed;
  const std::unique_ptr<archive, int (*)(archive*)> zip(archive_write_new(), archive_write_free);
  const auto flush = [&](la_ssize_t status) {
    if (status < 0) fail("cannot make a zip file: {}", archive_error_string(zip.get()));
    sink(packed);
    packed.clear();
  };
  const auto gather = [](archive*, void* context, const void* bytes, size_t size) {
    static_cast<std::string*>(context)->append(static_cast<const char*>(bytes), size);
    return static_cast<la_ssize_t>(size);
  };
  const auto add = [&](std::string_view bytes) {
    if (!bytes.empty()) flush(archive_write_data(zip.get(), bytes.data(), bytes.size()));
    return bytes.size();
  };
  archive_write_set_format_zip(zip.get());
  archive_write_set_bytes_in_last_block(zip.get(), 1);
  flush(archive_write_open(zip.get(), &packed, nullptr, gather, nullptr));
  for (const ZipEntry& entry : entries) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> header(archive_entry_new(), archive_entry_free);
    const uint64_t size = entry.head.size() + (entry.body != nullptr ? entry.body->size() : 0) + entry.tail.size();
    archive_entry_set_pathname(header.get(), entry.name.c_str());
    archive_entry_set_mode(header.get(), AE_IFREG | 0644);
    archive_entry_set_size(header.get(), static_cast<la_int64_t>(size));
    flush(archive_write_header(zip.get(), header.get()));
    add(entry.head);
    if (entry.body != nullptr) entry.body->read_blocks(0, [&](std::string_view block, bool) { return add(block); });
    add(entry.tail);
  }
  flush(archive_write_close(zip.get()));
}

}  // namespace millrace
