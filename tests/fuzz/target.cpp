#include "fuzz/target.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "base/arithmetic.h"
#include "support/support.h"

namespace millrace::fuzz {
namespace {

constexpr std::string_view kPartOpener = "\n==> ";
constexpr std::string_view kPartCloser = " <==\n";

std::vector<Target>& registered_targets() {
  static std::vector<Target> all;
  return all;
}

const testing::TempDir& scratch_folder() {
  static const testing::TempDir kFolder;
  return kFolder;
}

}  // namespace

Registration::Registration(Target target) { registered_targets().push_back(std::move(target)); }

std::span<const Target> targets() { return registered_targets(); }

void require(bool holds, std::string_view property) {
  if (!holds) throw std::logic_error("it is not true that " + std::string(property));
}

bool succeeds(const std::function<void()>& action) {
  try {
    action();
    return true;
  } catch (const Error&) {
    return false;
  }
}

Parts::Parts(std::string_view input) {
  for (size_t at = input.find(kPartOpener); at != std::string_view::npos;) {
    const size_t name = at + kPartOpener.size();
    const size_t name_end = input.find(kPartCloser, name);
    if (name_end == std::string_view::npos) break;
    const size_t begin = name_end + kPartCloser.size();
    at = input.find(kPartOpener, begin);
    parts_[std::string(input.substr(name, name_end - name))] = input.substr(begin, at - begin);
  }
}

std::optional<std::string_view> Parts::find(const std::string& name) const {
  const auto found = parts_.find(name);
  return found == parts_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Bytes> Parts::file(const std::string& name) const {
  const auto text = find(name);
  return text ? std::optional(Bytes(std::vector<char>(text->begin(), text->end()))) : std::nullopt;
}

std::string part(std::string_view name, std::string_view contents) {
  return std::string(kPartOpener).append(name).append(kPartCloser).append(contents);
}

const std::filesystem::path& fresh_folder() {
  const std::filesystem::path& folder = scratch_folder().path();
  for (const auto& entry : std::filesystem::directory_iterator(folder)) std::filesystem::remove_all(entry);
  return folder;
}

std::filesystem::path write_file(const std::string& name, std::string_view contents) {
  return scratch_folder().write(name, contents);
}

void write_parts(const Parts& parts, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (const auto contents = parts.find(name)) write_file(name, *contents);
  }
}

size_t Dice::below(size_t count) { return random_bits(seed_, thrown_++) % count; }

std::vector<std::string_view> Dice::cut(std::string_view text) {
  const size_t longest = size_t{1} << below(8);
  std::vector<std::string_view> pieces;
  for (; !text.empty(); text.remove_prefix(pieces.back().size())) pieces.push_back(text.substr(0, 1 + below(longest)));
  return pieces;
}

}  // namespace millrace::fuzz
