// A fuzz target: one family of parsers behind one function. libFuzzer drives it (scripts/fuzz), and so does the
// seeded pass among the ordinary tests. To add one, write NAME_target.cpp with a `Registration`.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"

namespace millrace::fuzz {

struct Target {
  std::string name;

  // Throws Error to refuse the input. Anything else that it throws is a finding.
  void (*run)(std::string_view input);

  std::vector<std::string> (*seeds)();  // None of them is refused.
  std::vector<std::string> sources;     // Files and folders of src/ whose string literals make the dictionary.
  int seeded_runs = 0;                  // Among the ordinary tests.
};

struct Registration {
  explicit Registration(Target target);
};

std::span<const Target> targets();

// States a property of the parser. If it is false, that is a finding.
void require(bool holds, std::string_view property);

// False if `action` throws Error.
bool succeeds(const std::function<void()>& action);

// An input that holds several named parts, such as a folder's files. Each begins with a line "==> NAME <==".
class Parts {
 public:
  explicit Parts(std::string_view input);

  std::optional<std::string_view> find(const std::string& name) const;
  std::string_view operator[](const std::string& name) const { return find(name).value_or(""); }

  // A copy of its own, so that a read past its end shows.
  std::optional<Bytes> file(const std::string& name) const;

 private:
  std::map<std::string, std::string_view> parts_;
};

std::string part(std::string_view name, std::string_view contents);

// Empties the process's scratch folder, and returns it. Targets choose the names of its files: inputs never do.
const std::filesystem::path& fresh_folder();
std::filesystem::path write_file(const std::string& name, std::string_view contents);

// Writes those of `names` that the input has.
void write_parts(const Parts& parts, const std::vector<std::string>& names);

// Random numbers that follow from a text, so that an input always takes the same course.
class Dice {
 public:
  explicit Dice(uint64_t seed) : seed_(seed) {}
  explicit Dice(std::string_view text) : seed_(std::hash<std::string_view>()(text)) {}

  size_t below(size_t count);

  template <typename Range>
  const auto& pick(const Range& range) {
    return range[below(std::size(range))];
  }

  // `text` in pieces, as it might arrive.
  std::vector<std::string_view> cut(std::string_view text);

 private:
  uint64_t seed_;
  uint64_t thrown_ = 0;
};

}  // namespace millrace::fuzz
