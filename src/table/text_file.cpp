#include "table/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "base/utf8.h"
#include "io/decompress.h"
#include "table/parquet.h"

namespace millrace {
namespace {

using std::string_view_literals::operator""sv;

struct Signature {
  std::string_view bytes;
  std::string_view meaning;
};

constexpr Signature kByteOrderMarks[] = {{"\xEF\xBB\xBF", "UTF-8"},
                                         {"\xFF\xFE\0\0"sv, "UTF-32LE"},
                                         {"\0\0\xFE\xFF"sv, "UTF-32BE"},
                                         {"\xFF\xFE", "UTF-16LE"},
                                         {"\xFE\xFF", "UTF-16BE"}};

constexpr std::string_view kParquetSignature = "PAR1\x15";

constexpr Signature kBinaryFormats[] = {{"PK\x03\x04", "an Excel workbook or a zip archive"},
                                        {"\xD0\xCF\x11\xE0", "an Excel workbook"},
                                        {"ARROW1\0"sv, "an Arrow file"},
                                        {"SQLite format 3\0"sv, "an SQLite database"},
                                        {"\xFD\x37zXZ", "an xz archive"},
                                        {"BZh91AY", "a bzip2 archive"},
                                        {"%PDF-", "a PDF file"}};

File seekable(File file, const std::filesystem::path& scratch_folder) {
  if (file.is_regular() && lseek(file.descriptor(), 0, SEEK_CUR) == 0) return file;
  File copy = File::scratch(scratch_folder);
  std::string buffer(size_t{1} << 16, '\0');
  for (ssize_t count = 0; (count = read(file.descriptor(), buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno != EINTR) file.fail_to("read");
    if (count > 0) copy.append({buffer.data(), static_cast<size_t>(count)});
  }
  return copy;
}

// Single-byte text almost never forms a valid UTF-8 sequence by chance.
bool is_mostly_utf8(const File& file) {
  int64_t valid = 0;
  int64_t invalid = 0;
  file.read_blocks(0, [&](std::string_view block, bool last) {
    const size_t end = last ? block.size() : block.size() - 4;
    size_t at = 0;
    while (at < end) {
      int bytes = 1;
      if ((block[at] & 0x80) != 0) {
        bytes = first_utf8_character(block.substr(at)).bytes;
        ++(bytes > 0 ? valid : invalid);
      }
      at += std::max(bytes, 1);
    }
    return at;
  });
  return valid >= invalid;
}

std::string detect_encoding(const TextFile& text, std::string_view head) {
  for (const Signature& mark : kByteOrderMarks) {
    if (head.starts_with(mark.bytes)) return std::string(mark.meaning);
  }
  // In UTF-16 every other byte of a delimiter, digit or Latin letter is zero.
  size_t zeros[2] = {0, 0};
  for (size_t i = 0; i < head.size(); ++i) zeros[i % 2] += head[i] == '\0' ? 1 : 0;
  if (zeros[1] > head.size() / 8 && zeros[1] > 4 * zeros[0]) return "UTF-16LE";
  if (zeros[0] > head.size() / 8 && zeros[0] > 4 * zeros[1]) return "UTF-16BE";
  if (is_mostly_utf8(text.file)) return "UTF-8";
  log_warning("{} is not UTF-8, and is read as Windows-1252. --encoding names another.", text.name);
  return "WINDOWS-1252";
}

File converted_to_utf8(const TextFile& text, const std::string& encoding, const std::filesystem::path& scratch_folder) {
  constexpr size_t kHeldBackBytes = 16;
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1) {
    fail_usage("this system cannot convert from the encoding {}; `iconv --list` shows those that it can", encoding);
  }
  const std::unique_ptr<void, int (*)(iconv_t)> release(converter, iconv_close);
  File utf8 = File::scratch(scratch_folder);
  int64_t line = 1;
  text.file.read_blocks(0, [&](std::string_view block, bool last) {
    std::string buffer(4 * block.size() + kHeldBackBytes, '\0');
    char* in = const_cast<char*>(block.data());
    char* out = buffer.data();
    size_t in_left = block.size();
    size_t out_left = buffer.size();
    const bool stopped = iconv(converter, &in, &in_left, &out, &out_left) == static_cast<size_t>(-1);
    const bool is_invalid = stopped && (errno == EILSEQ || (errno == EINVAL && last));
    // Some converters, such as Windows-1255's and 1258's, hold a letter back in case an accent follows it.
    if (last && !stopped) iconv(converter, nullptr, nullptr, &out, &out_left);
    buffer.resize(buffer.size() - out_left);
    line += std::ranges::count(buffer, '\n');
    if (is_invalid) {
      fail("line {} of {} is not valid {}. Save the file as UTF-8, or name its encoding with --encoding.", line,
           text.name, encoding);
    }
    utf8.append(buffer);
    return block.size() - in_left;
  });
  return utf8;
}

}  // namespace

TextFile open_text_file(const std::filesystem::path& path, const std::string& encoding,
                        const std::filesystem::path& scratch_folder) {
  File source = path == "-" ? File::standard_input() : File(path, O_RDONLY);
  std::string name = source.name();
  const bool is_regular = path != "-" && std::filesystem::is_regular_file(path);
  const uint64_t source_bytes = is_regular ? source.size() : 0;
  TextFile text{.file = decompressed(seekable(std::move(source), scratch_folder), scratch_folder),
                .name = std::move(name),
                .source_bytes = source_bytes};
  const std::string head = text.file.read(0, 4096);
  if (head.starts_with(kParquetSignature)) {
    if (!encoding.empty()) fail_usage("--encoding cannot go with {}: Parquet's text is always UTF-8", text.name);
    text.parquet = std::exchange(text.file, parquet_to_lines(text.file, scratch_folder));
    return text;
  }
  if (is_regular) text.source.emplace(path, O_RDONLY);
  for (const Signature& format : kBinaryFormats) {
    if (head.starts_with(format.bytes)) {
      fail("{} is {}. Export it as CSV or JSON Lines (plain, .gz or .zst).", text.name, format.meaning);
    }
  }
  const std::string actual = encoding.empty() ? detect_encoding(text, head) : encoding;
  if (actual != "UTF-8" && actual != "utf-8" && actual != "utf8") {
    text.file = converted_to_utf8(text, actual, scratch_folder);
  }
  if (text.file.read(0, 3) == kByteOrderMarks[0].bytes) text.start = 3;
  return text;
}

std::string read_small_text_file(const std::filesystem::path& path) {
  const TextFile text = open_text_file(path, "", std::filesystem::temp_directory_path());
  if (text.parquet) fail("{} is a Parquet file, where text is needed", text.name);
  std::string contents = with_lf_line_ends(text.file.read(text.start, text.file.size()));
  if (!is_valid_utf8(contents)) fail("{} mixes UTF-8 with another encoding. Save it as UTF-8.", text.name);
  while (contents.ends_with('\n')) contents.pop_back();
  return contents;
}

std::string with_lf_line_ends(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  for (size_t cr = text.find('\r'); cr != std::string_view::npos; cr = text.find('\r')) {
    result.append(text.substr(0, cr)) += '\n';
    text.remove_prefix(cr + (text.substr(cr + 1).starts_with('\n') ? 2 : 1));
  }
  return result += text;
}

}  // namespace millrace
