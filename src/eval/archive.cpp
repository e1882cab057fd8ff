#include "eval/archive.h"

#define ZLIB_CONST
#include <zlib.h>

#include <charconv>
#include <new>

#include "base/arithmetic.h"
#include "base/error.h"

namespace millrace::eval {
namespace {

constexpr size_t kTarBlockBytes = 512;
constexpr size_t kMostMemberBytes = size_t{1} << 28;

std::string_view archive_bytes(std::string_view archive, size_t offset, size_t size) {
  if (offset > archive.size() || size > archive.size() - offset) fail("the archive is cut short");
  return archive.substr(offset, size);
}

size_t little_endian(std::string_view archive, size_t offset, size_t size) {
  const std::string_view bytes = archive_bytes(archive, offset, size);
  size_t number = 0;
  for (size_t i = 0; i < size; ++i) number |= size_t{static_cast<unsigned char>(bytes[i])} << (8 * i);
  return number;
}

std::string inflated(std::string_view packed, size_t size) {
  if (size > kMostMemberBytes) fail("the archive's file is too large");
  std::string plain(size, '\0');
  z_stream stream{.next_in = reinterpret_cast<const Bytef*>(packed.data()),
                  .avail_in = static_cast<uInt>(packed.size()),
                  .next_out = reinterpret_cast<Bytef*>(plain.data()),
                  .avail_out = static_cast<uInt>(size)};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const int status = inflate(&stream, Z_FINISH);
  inflateEnd(&stream);
  if (status != Z_STREAM_END) fail("the archive is damaged");
  return plain;
}

}  // namespace

std::map<std::string, std::string_view> list_tar(std::string_view tar) {
  std::map<std::string, std::string_view> files;
  for (size_t at = 0;;) {
    const std::string_view header = archive_bytes(tar, at, kTarBlockBytes);
    if (header.front() == '\0') return files;
    size_t size = 0;
    if (std::from_chars(&header[124], &header[136], size, 8).ec != std::errc()) fail("the archive is damaged");
    const std::string_view contents = archive_bytes(tar, at + kTarBlockBytes, size);
    const std::string_view name = header.substr(0, std::min<size_t>(100, header.find('\0')));
    if (header[156] == '0' || header[156] == '\0') files.emplace(name, contents);
    at += kTarBlockBytes * (1 + ceil_div(size, kTarBlockBytes));
  }
}

// The offsets are those of the end record, the central directory's entries and the local headers in PKWARE's APPNOTE.
std::string read_zip_member(std::string_view zip, std::string_view name) {
  const size_t end = zip.rfind("PK\x05\x06");
  if (end == std::string_view::npos) fail("it is not a zip archive");
  const auto short_at = [zip](size_t offset) { return little_endian(zip, offset, 2); };
  const auto long_at = [zip](size_t offset) { return little_endian(zip, offset, 4); };
  size_t entry = long_at(end + 16);
  for (size_t left = short_at(end + 10); left > 0; --left) {
    if (archive_bytes(zip, entry + 46, short_at(entry + 28)) == name) {
      const size_t local = long_at(entry + 42);
      const std::string_view packed =
          archive_bytes(zip, local + 30 + short_at(local + 26) + short_at(local + 28), long_at(entry + 20));
      return short_at(entry + 10) == Z_DEFLATED ? inflated(packed, long_at(entry + 24)) : std::string(packed);
    }
    entry += 46 + short_at(entry + 28) + short_at(entry + 30) + short_at(entry + 32);
  }
  fail("the archive has no {}", name);
}

}  // namespace millrace::eval
