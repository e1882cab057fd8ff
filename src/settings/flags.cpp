#include "settings/flags.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <getopt.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <iterator>
#include <map>
#include <utility>

#include "base/edit_distance.h"
#include "base/error.h"
#include "base/progress.h"

namespace millrace {
namespace {

std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> parts(1);
  for (const char c : text) {
    if (c == separator) {
      parts.emplace_back();
    } else {
      parts.back() += c;
    }
  }
  return parts;
}

template <typename T>
void read_number(const std::string& text, T& value, const char* expected) {
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, value);
  if (result.ec == std::errc::result_out_of_range) fail_usage("{} is out of range", text);
  if (result.ec != std::errc() || result.ptr != end || !std::isfinite(static_cast<double>(value))) {
    fail_usage("expected {}, got \"{}\"", expected, text);
  }
}

const std::string& shown_name(const Flag& flag) { return flag.names.empty() ? flag.value_name : flag.names.back(); }

std::string shown_value(const Flag& flag) {
  return flag.value_name + (flag.splits_commas ? ",..." : flag.takes_many ? "..." : "");
}

void check_value(const Flag& flag, const std::string& text) {
  if (!flag.choices.empty() && std::ranges::find(flag.choices, text) == flag.choices.end()) {
    fail_usage("expected one of {}, got \"{}\"", fmt::join(flag.choices, ", "), text);
  }
  if (!flag.minimum) return;
  double number = 0;
  read_flag_value(text, number);
  if (flag.maximum && (number < *flag.minimum || number > *flag.maximum)) {
    fail_usage("expected {} to {}, got {}", *flag.minimum, *flag.maximum, text);
  }
  if (number < *flag.minimum) fail_usage("expected at least {}, got {}", *flag.minimum, text);
}

// The one of `flags` that is called `name`, or null.
template <typename Table>
auto* flag_named(Table& flags, std::string_view name) {
  const auto found = std::ranges::find_if(flags, [name](const Flag& flag) {
    return shown_name(flag) == name || std::ranges::find(flag.names, name) != flag.names.end();
  });
  return found == flags.end() ? nullptr : &*found;
}

void forget(Flag& flag) {
  flag.given = false;
  flag.arguments.clear();
}

std::string name_of_key(std::string_view key) {
  std::string name = fmt::format("--{}", key);
  std::ranges::replace(name, '_', '-');
  return name;
}

std::string key_of_name(const std::string& name) {
  std::string key = name.substr(2);
  std::ranges::replace(key, '-', '_');
  return key;
}

std::string opposite_name(const std::string& name) {
  return name.starts_with("--no-") ? "--" + name.substr(5) : "--no-" + name.substr(2);
}

// ". Did you mean ...?", if a flag is near enough to `name`.
std::string suggestion(const std::deque<Flag>& flags, std::string name,
                       const std::function<std::string(const std::string&)>& spell) {
  std::ranges::replace(name, '_', '-');
  std::string hint;
  size_t nearest = 4;
  for (const Flag& flag : flags) {
    for (const std::string& known : flag.names) {
      const size_t distance = known.starts_with(name) ? 1 : edit_distance(name, known);
      if (flag.is_hidden || distance >= nearest || distance * 3 > name.size()) continue;
      nearest = distance;
      hint = fmt::format(". Did you mean {}?", spell(shown_name(flag)));
    }
  }
  return hint;
}

// The flags in the form that getopt_long takes.
class OptionTable {
 public:
  explicit OptionTable(std::deque<Flag>& flags) : flags_(flags) {
    for (Flag& flag : flags) {
      for (std::string name : flag.names) {
        MILLRACE_CHECK(by_name_.emplace(name, &flag).second);
        std::replace(name.begin() + 2, name.end(), '-', '_');
        by_name_.emplace(name, &flag);
      }
    }
    for (const auto& [name, flag] : by_name_) {
      const bool has_value = !flag->value_name.empty();
      if (name.starts_with("--")) {
        long_options_.push_back({name.c_str() + 2, has_value ? required_argument : no_argument, nullptr, kLong});
      } else {
        short_options_ += name.substr(1) + (has_value ? ":" : "");
      }
    }
    long_options_.push_back({"help", no_argument, nullptr, 'h'});
    long_options_.push_back({});
  }

  static constexpr int kPositional = 1;
  static constexpr int kLong = 2;

  int next(std::vector<char*>& argv) const {
    return getopt_long(static_cast<int>(argv.size()), argv.data(), short_options_.c_str(), long_options_.data(),
                       nullptr);
  }

  // Abbreviations, which getopt_long allows, are refused here: a new flag would change their meaning.
  Flag& find(const std::string& name) const {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
    fail_usage("there is no flag {}{}", name, suggestion(flags_, name, std::identity()));
  }

 private:
  const std::deque<Flag>& flags_;
  std::map<std::string, Flag*> by_name_;
  std::string short_options_ = "-:h";  // Keep the arguments' order, and leave messages to us.
  std::vector<option> long_options_;
};

std::string help_entry(const Flag& flag) {
  constexpr size_t kIndent = 32;
  constexpr size_t kWidth = 100;
  std::string entry;
  std::string line = fmt::format("  {}", fmt::join(flag.names, ", "));
  if (!flag.value_name.empty()) line += (flag.names.empty() ? "" : " ") + shown_value(flag);
  const std::string text =
      flag.choices.empty() ? flag.help : fmt::format("{} ({})", flag.help, fmt::join(flag.choices, ", "));
  bool first = true;
  for (const std::string& word : split_at(text, ' ')) {
    if (first ? line.size() >= kIndent : line.size() + word.size() >= kWidth) entry += std::exchange(line, "") + "\n";
    line.resize(std::max(line.size(), kIndent), ' ');
    line += " " + word;
    first = false;
  }
  return entry + line + "\n";
}

}  // namespace

void read_flag_value(const std::string& text, std::string& value) { value = text; }
void read_flag_value(const std::string& text, int& value) { read_number(text, value, "a whole number"); }
void read_flag_value(const std::string& text, int64_t& value) { read_number(text, value, "a whole number"); }
void read_flag_value(const std::string& text, uint64_t& value) { read_number(text, value, "a whole number from 0"); }
void read_flag_value(const std::string& text, float& value) { read_number(text, value, "a number"); }
void read_flag_value(const std::string& text, double& value) { read_number(text, value, "a number"); }

void read_flag_value(const std::string& text, std::filesystem::path& value) {
  if (text.empty()) fail_usage("the path is empty");
  value = text;
}

Flag& Flag::required() {
  is_required = true;
  return *this;
}

Flag& Flag::hidden() {
  is_hidden = true;
  return *this;
}

Flag& Flag::one_of(std::vector<std::string> allowed) {
  choices = std::move(allowed);
  return *this;
}

Flag& Flag::at_least(double low) {
  minimum = low;
  return *this;
}

Flag& Flag::between(double low, double high) {
  maximum = high;
  return at_least(low);
}

Flag& Flag::comma_separated() {
  splits_commas = true;
  return repeatable();
}

Flag& Flag::many() {
  takes_many = true;
  return repeatable();
}

Flag& Flag::repeatable() {
  may_repeat = true;
  return *this;
}

Flag& Flag::reads() {
  return reads([](const std::string& argument) { return std::vector<std::filesystem::path>{argument}; });
}

Flag& Flag::reads(FileFinder finder) {
  find_files = std::move(finder);
  return *this;
}

void Flag::take(const std::string& argument) {
  if (given && !may_repeat) fail_usage("{} can be given only once", shown_name(*this));
  given = true;
  arguments.push_back(argument);
  try {
    for (const std::string& value : splits_commas ? split_at(argument, ',') : std::vector{argument}) {
      check_value(*this, value);
      store(value);
    }
  } catch (const Error& error) {
    throw Error(fmt::format("{}: {}", shown_name(*this), error.what()), error.kind());
  }
}

Flag& Flags::add(std::string_view spec, bool& target, std::string help) {
  Flag& flag = add_action(spec, [&target](const std::string&) { target = true; }, std::move(help));
  flag.switch_off = [&target] { target = false; };
  return flag;
}

Flag& Flags::add_size(std::string_view spec, uint64_t& bytes, std::string help) {
  const auto store = [&bytes](const std::string& text) {
    bytes = parse_bytes(text).value_or(0);
    if (bytes == 0) fail_usage("expected a size such as 24GiB, got \"{}\"", text);
  };
  return add_action(spec, store, std::move(help));
}

Flag& Flags::add_duration(std::string_view spec, double& seconds, std::string help) {
  const auto store = [&seconds](const std::string& text) {
    seconds = parse_duration(text).value_or(-1);
    if (seconds < 0 || seconds > 1e9) fail_usage("expected a duration such as 30s or 1h30m, got \"{}\"", text);
  };
  return add_action(spec, store, std::move(help));
}

Flag& Flags::add_action(std::string_view spec, std::function<void(const std::string&)> action, std::string help) {
  Flag flag{.help = std::move(help), .group = group_, .store = std::move(action)};
  const size_t space = spec.find(' ');
  if (!spec.starts_with('-')) {
    flag.value_name = spec;
    flag.group = "Arguments";
  } else {
    flag.names = split_at(spec.substr(0, space), ',');
    if (space != std::string_view::npos) flag.value_name = spec.substr(space + 1);
  }
  return flags_.emplace_back(std::move(flag));
}

std::string Flags::group(std::string heading) { return std::exchange(group_, std::move(heading)); }

void Flags::add_check(std::function<void()> check) { checks_.push_back(std::move(check)); }

bool Flags::given(std::string_view name) const {
  const Flag* flag = flag_named(flags_, name);
  MILLRACE_CHECK(flag != nullptr);
  return flag->given;
}

void Flags::refuse(std::initializer_list<std::string_view> names, std::string_view reason) const {
  for (const std::string_view name : names) {
    if (given(name)) fail_usage("{} {}", name, reason);
  }
}

std::vector<std::string> Flags::as_typed(std::string_view name) const {
  std::vector<std::string> words;
  for (const Flag& flag : flags_) {
    if (shown_name(flag) != name) continue;
    for (const std::string& argument : flag.arguments) {
      words.emplace_back(name);
      if (!flag.value_name.empty()) words.push_back(argument);
    }
  }
  return words;
}

std::vector<std::string> Flags::given_in(std::string_view group) const {
  std::vector<std::string> names;
  for (const Flag& flag : flags_) {
    if (flag.given && flag.group == group) names.push_back(shown_name(flag));
  }
  return names;
}

void Flags::take_positional(const std::string& argument) {
  const auto open = std::ranges::find_if(
      flags_, [](const Flag& flag) { return flag.names.empty() && (flag.takes_many || !flag.given); });
  if (open == flags_.end()) fail_usage("unexpected argument \"{}\"", argument);
  open->take(argument);
}

bool Flags::parse(std::vector<std::string> arguments) {
  const OptionTable table(flags_);
  arguments.insert(arguments.begin(), "millrace");
  std::vector<char*> argv(arguments.size());
  std::ranges::transform(arguments, argv.begin(), [](std::string& argument) { return argument.data(); });

  optind = 0;            // Makes getopt_long start afresh.
  Flag* open = nullptr;  // The flag that takes the plain arguments after it.
  for (int at = 1, code = 0; (code = table.next(argv)) != -1; at = optind) {
    if (code == 'h') return false;
    const std::string& argument = arguments[at];
    if (code == OptionTable::kPositional) {
      open != nullptr ? open->take(argument) : take_positional(argument);
      continue;
    }
    const bool is_long = argument.starts_with("--");
    const bool failed = code == '?' || code == ':';
    const std::string name =
        is_long ? argument.substr(0, argument.find('=')) : std::string{'-', static_cast<char>(failed ? optopt : code)};
    Flag& flag = table.find(name);
    if (failed) fail_usage("{} {}", name, code == ':' ? "needs a value" : "takes no value");
    flag.take(optarg != nullptr ? optarg : "");
    open = flag.takes_many ? &flag : nullptr;
  }
  for (size_t rest = optind; rest < arguments.size(); ++rest) take_positional(arguments[rest]);  // After "--".

  check();
  return true;
}

bool Flags::has(std::string_view key) const {
  const std::string name = name_of_key(key);
  const Flag* opposite = flag_named(flags_, opposite_name(name));
  return flag_named(flags_, name) != nullptr || (opposite != nullptr && opposite->value_name.empty());
}

bool Flags::is_switch(std::string_view key) const {
  const Flag* flag = flag_named(flags_, name_of_key(key));
  return flag == nullptr ? has(key) : flag->value_name.empty();
}

std::string Flags::describe_unknown(std::string_view key) const {
  return fmt::format("there is no setting {}{}", key, suggestion(flags_, name_of_key(key), key_of_name));
}

void Flags::set(std::string_view key, const std::string& text) {
  const std::string name = name_of_key(key);
  if (!has(key)) fail_usage("{}", describe_unknown(key));
  if (is_switch(key)) return set_switch(name, text);
  Flag* flag = flag_named(flags_, name);
  if (!flag->may_repeat) forget(*flag);
  flag->take(text);
}

void Flags::set_switch(const std::string& name, const std::string& text) {
  if (text != "true" && text != "false") fail_usage("{}: expected true or false, got \"{}\"", key_of_name(name), text);
  Flag* on = flag_named(flags_, name);
  Flag* off = flag_named(flags_, opposite_name(name));
  if (text == "false") std::swap(on, off);
  if (off != nullptr && off->given) {
    forget(*off);
    if (off->switch_off) off->switch_off();
  }
  if (on != nullptr && !on->given) on->take("");
}

void Flags::check() const {
  for (const Flag& flag : flags_) {
    if (flag.is_required && !flag.given) fail_usage("{} is required", shown_name(flag));
  }
  for (const auto& added : checks_) added();
}

std::vector<std::filesystem::path> Flags::files_read() const {
  std::vector<std::filesystem::path> files;
  for (const Flag& flag : flags_) {
    if (!flag.find_files) continue;
    for (const std::string& argument : flag.arguments) {
      std::ranges::move(flag.find_files(argument), std::back_inserter(files));
    }
  }
  return files;
}

std::string Flags::synopsis() const {
  std::string arguments;
  std::string required;
  for (const Flag& flag : flags_) {
    if (flag.names.empty()) {
      arguments += shown_value(flag) + " ";
    } else if (flag.is_required) {
      required += fmt::format("{} {} ", flag.names.front(), shown_value(flag));
    }
  }
  return arguments + required + "[flags]";
}

std::string Flags::help() const {
  std::vector<std::string> groups{"Arguments", "Flags"};
  for (const Flag& flag : flags_) {
    if (std::ranges::find(groups, flag.group) == groups.end()) groups.push_back(flag.group);
  }
  std::string text;
  for (const std::string& heading : groups) {
    std::string entries;
    for (const Flag& flag : flags_) {
      if (flag.group == heading && !flag.is_hidden) entries += help_entry(flag);
    }
    if (!entries.empty()) text += fmt::format("\n{}:\n{}", heading, entries);
  }
  return text;
}

}  // namespace millrace
