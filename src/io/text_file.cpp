#include "io/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "base/error.h"
#include "base/names.h"
#include "base/utf8.h"
#include "io/archive.h"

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

constexpr Signature kBinaryFormats[] = {{"PK\x03\x04", "a zip archive or an Office file"},
                                        {"PAR1\x15", "a Parquet file"},
                                        {"\xD0\xCF\x11\xE0", "an old or locked Office file"},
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

File converted_to_utf8(const UserFile& text, const std::string& encoding, const std::filesystem::path& scratch_folder) {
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
      fail("line {} of {} is not valid {}. {}.", line, text.name, encoding, kEncodingAdvice);
    }
    utf8.append(buffer);
    return block.size() - in_left;
  });
  return utf8;
}

}  // namespace

UserFile open_user_file(const std::filesystem::path& path, const std::filesystem::path& scratch_folder) {
  File source = path == "-" ? File::standard_input() : File(path, O_RDONLY);
  std::string name = source.name();
  return {decompressed(seekable(std::move(source), scratch_folder), scratch_folder), std::move(name)};
}

UserFile as_utf8(UserFile text, const std::string& encoding, const std::filesystem::path& scratch_folder) {
  const std::string head = text.file.read(0, 16);
  const auto starts_so = [&](const Signature& signature) { return head.starts_with(signature.bytes); };
  if (const auto* format = std::ranges::find_if(kBinaryFormats, starts_so); format != std::end(kBinaryFormats)) {
    fail("{} is {}. Export it as text: for a table, as CSV or JSON Lines (plain, .gz or .zst).", text.name,
         format->meaning);
  }
  const auto* mark = std::ranges::find_if(kByteOrderMarks, starts_so);
  const std::string actual = mark != std::end(kByteOrderMarks) ? std::string(mark->meaning) : encoding;
  if (!actual.empty() && fold_name(actual) != U"utf8") text.file = converted_to_utf8(text, actual, scratch_folder);
  if (text.file.read(0, 3) == kByteOrderMarks[0].bytes) text.start = 3;
  return text;
}

std::string read_small_text_file(const std::filesystem::path& path) {
  const std::filesystem::path scratch_folder = std::filesystem::temp_directory_path();
  const UserFile text = as_utf8(open_user_file(path, scratch_folder), "", scratch_folder);
  std::string contents = with_lf_line_ends(text.file.read(text.start, text.file.size()));
  if (!is_valid_utf8(contents) || contents.find('\0') != contents.npos)
    fail("{} is not UTF-8. Save it as UTF-8.", text.name);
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
