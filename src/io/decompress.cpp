#include "io/decompress.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <memory>
#include <new>
#include <string>

#include "base/error.h"

namespace millrace {
namespace {

constexpr size_t kUnpackBufferBytes = size_t{1} << 18;

// Both of these read any number of streams, one after the other, as the formats' own tools do.
void unpack_gzip(const File& packed, File& plain) {
  constexpr int kGzipWrapper = 16;
  z_stream stream{};
  if (inflateInit2(&stream, kGzipWrapper + MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> release(&stream, inflateEnd);
  std::string buffer(kUnpackBufferBytes, '\0');
  int status = Z_OK;
  packed.read_blocks(0, [&](std::string_view block, bool /*last*/) {
    stream.next_in = reinterpret_cast<const Bytef*>(block.data());
    stream.avail_in = block.size();
    do {
      if (status == Z_STREAM_END) inflateReset(&stream);
      stream.next_out = reinterpret_cast<Bytef*>(buffer.data());
      stream.avail_out = buffer.size();
      status = inflate(&stream, Z_NO_FLUSH);
      if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
        fail("{} is a damaged gzip file: {}", packed.name(), stream.msg != nullptr ? stream.msg : zError(status));
      }
      plain.append({buffer.data(), buffer.size() - stream.avail_out});
    } while (stream.avail_in > 0 || (stream.avail_out == 0 && status != Z_STREAM_END));
    return block.size();
  });
  if (status != Z_STREAM_END) fail("{} is a gzip file that was cut short", packed.name());
}

void unpack_zstd(const File& packed, File& plain) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> context(ZSTD_createDCtx(), ZSTD_freeDCtx);
  if (!context) throw std::bad_alloc();
  std::string buffer(kUnpackBufferBytes, '\0');
  size_t awaited = 0;  // 0 at the end of a frame.
  packed.read_blocks(0, [&](std::string_view block, bool /*last*/) {
    ZSTD_inBuffer in{block.data(), block.size(), 0};
    ZSTD_outBuffer out{buffer.data(), buffer.size(), 0};
    do {
      out.pos = 0;
      awaited = ZSTD_decompressStream(context.get(), &out, &in);
      if (ZSTD_isError(awaited) != 0) fail("cannot unpack {}: {}", packed.name(), ZSTD_getErrorName(awaited));
      plain.append({buffer.data(), out.pos});
    } while (in.pos < in.size || (out.pos == out.size && awaited != 0));
    return block.size();
  });
  if (awaited != 0) fail("{} is a Zstandard file that was cut short", packed.name());
}

}  // namespace

File decompressed(File file, const std::filesystem::path& scratch_folder) {
  const std::string magic = file.read(0, 4);
  const bool is_gzip = magic.starts_with("\x1F\x8B");
  const bool is_zstd = magic == "\x28\xB5\x2F\xFD" || magic == "\x50\x2A\x4D\x18";  // pzstd starts with the latter.
  if (!is_gzip && !is_zstd) return file;
  File plain = File::scratch(scratch_folder);
  (is_gzip ? unpack_gzip : unpack_zstd)(file, plain);
  return plain;
}

}  // namespace millrace
