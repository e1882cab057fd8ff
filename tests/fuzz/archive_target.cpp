// The tar and zip archives in which `eval`'s data sets come.
#include "eval/archive.h"
#include "fuzz/target.h"

namespace millrace::fuzz {
namespace {

void run_archive(std::string_view input) {
  if (input.starts_with("PK")) return static_cast<void>(eval::read_zip_member(input, "a"));
  for (const auto& [name, contents] : eval::list_tar(input)) {
    require(contents.begin() >= input.begin() && contents.end() <= input.end(), "a member lies within the archive");
  }
}

// Zeros, with texts at some offsets.
std::string laid_out(size_t size, std::initializer_list<std::pair<size_t, std::string_view>> fields) {
  std::string bytes(size, '\0');
  for (const auto& [offset, text] : fields) bytes.replace(offset, text.size(), text);
  return bytes;
}

std::vector<std::string> archive_seeds() {
  // The member is an "x": one last block of fixed codes.
  const std::string zip =
      laid_out(34, {{0, "PK\x03\x04"}, {26, "\x01"}, {30, "a\xAB"}}) +
      laid_out(47, {{0, "PK\x01\x02"}, {10, "\x08"}, {20, "\x03"}, {24, "\x01"}, {28, "\x01"}, {46, "a"}}) +
      laid_out(22, {{0, "PK\x05\x06"}, {10, "\x01"}, {16, "\x22"}});
  return {zip, laid_out(1536, {{0, "a"}, {124, "00000000001"}, {156, "0"}, {512, "x"}})};
}

const Registration kArchive({"archive", run_archive, archive_seeds, {"eval/archive.cpp"}, 500});

}  // namespace
}  // namespace millrace::fuzz
