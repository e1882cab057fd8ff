// The table of settings behind the command line, job files and Python. Each flag is tied to a variable, whose value
// stays as it is when the flag is not given.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace millrace {

// Each reads a whole value, or throws a usage error that says what it expected.
void read_flag_value(const std::string& text, std::string& value);
void read_flag_value(const std::string& text, std::filesystem::path& value);
void read_flag_value(const std::string& text, int& value);
void read_flag_value(const std::string& text, int64_t& value);
void read_flag_value(const std::string& text, uint64_t& value);
void read_flag_value(const std::string& text, float& value);
void read_flag_value(const std::string& text, double& value);

template <typename T>
void read_flag_value(const std::string& text, std::optional<T>& value) {
  read_flag_value(text, value.emplace());
}

template <typename T>
void read_flag_value(const std::string& text, std::vector<T>& values) {
  read_flag_value(text, values.emplace_back());
}

struct Flag {
  using FileFinder = std::function<std::vector<std::filesystem::path>(const std::string& argument)>;

  Flag& required();
  Flag& hidden();                                  // Left out of --help.
  Flag& one_of(std::vector<std::string> allowed);  // --help lists them.
  Flag& at_least(double low);
  Flag& between(double low, double high);
  Flag& comma_separated();  // "1,8,32" is three values.
  Flag& many();             // Takes every argument up to the next flag; if positional, all that remain.
  Flag& repeatable();       // Its action keeps every value. Vectors and the two above need not say so.
  Flag& reads();            // Its argument is a path that the command reads: see Flags::files_read.
  Flag& reads(FileFinder finder);

  // Checks one argument and hands its values to `store`. Errors name the flag.
  void take(const std::string& argument);

  std::vector<std::string> names;  // With their hyphens; none for a positional argument.
  std::string value_name;          // Empty for a switch.
  std::string help;
  std::string group;
  std::function<void(const std::string&)> store;
  std::function<void()> switch_off;
  FileFinder find_files;
  std::vector<std::string> choices;
  std::optional<double> minimum;
  std::optional<double> maximum;
  bool is_required = false;
  bool is_hidden = false;
  bool splits_commas = false;
  bool takes_many = false;
  bool may_repeat = false;
  bool given = false;
  std::vector<std::string> arguments;  // As they were typed.
};

// A `spec` reads as it does in --help: "-i,--input FILE", "--overwrite" for a switch, "MODEL" for a positional
// argument. Underscores are accepted for the hyphens within a name. A repeated flag appends to a vector, and is
// otherwise a usage error.
class Flags {
 public:
  template <typename T>
  Flag& add(std::string_view spec, T& target, std::string help) {
    return add_action(spec, [&target](const std::string& text) { read_flag_value(text, target); }, std::move(help));
  }
  template <typename T>
  Flag& add(std::string_view spec, std::vector<T>& target, std::string help) {
    return add<std::vector<T>>(spec, target, std::move(help)).repeatable();
  }
  Flag& add(std::string_view spec, bool& target, std::string help);  // A switch that sets `target`.
  Flag& add_size(std::string_view spec, uint64_t& bytes, std::string help);
  Flag& add_duration(std::string_view spec, double& seconds, std::string help);
  // `action` gets each value (an empty one for a switch). It may call fail_usage, and need not name the flag.
  Flag& add_action(std::string_view spec, std::function<void(const std::string&)> action, std::string help);

  // The heading in --help of the flags that follow. Returns the one that it replaces.
  std::string group(std::string heading);

  // Runs once all arguments are read, for what concerns several flags.
  void add_check(std::function<void()> check);

  bool given(std::string_view name) const;  // As in "--input".

  // Throws a usage error, "NAME REASON", for the first of `names` that was given.
  void refuse(std::initializer_list<std::string_view> names, std::string_view reason) const;

  std::vector<std::string> given_in(std::string_view group) const;

  // The arguments that would give the flag `name`, as given_in spells it, to another command.
  std::vector<std::string> as_typed(std::string_view name) const;

  const std::deque<Flag>& all() const { return flags_; }

  // Returns false if the arguments ask for --help.
  bool parse(std::vector<std::string> arguments);

  // For settings that come by name. A `key` is a long name without the hyphens in front, as in "max_tokens". A switch
  // takes "true" or "false", and "--no-cache" also answers to the key "cache". Setting a key again replaces its value,
  // or adds to its list. Call check() after the last.
  bool has(std::string_view key) const;
  bool is_switch(std::string_view key) const;
  std::string describe_unknown(std::string_view key) const;  // With the nearest that there is.
  void set(std::string_view key, const std::string& text);
  void check() const;  // That what is required is there, and then what add_check asked for.

  // What the flags that were given make the command read, for require_apart.
  std::vector<std::filesystem::path> files_read() const;

  std::string synopsis() const;  // "MODEL --input FILE [flags]"
  std::string help() const;

 private:
  void take_positional(const std::string& argument);
  void set_switch(const std::string& name, const std::string& text);

  std::deque<Flag> flags_;  // Not a vector: references to them stay valid.
  std::vector<std::function<void()>> checks_;
  std::string group_ = "Flags";
};

}  // namespace millrace
