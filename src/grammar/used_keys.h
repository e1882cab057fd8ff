// The keys that a document's open objects have so far. The automaton has no memory for them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace millrace::grammar {

// It reads JSON in the grammars' layout, and trusts it.
class UsedKeys {
 public:
  // Returns false if the bytes complete a key that its object has already.
  bool read(std::string_view bytes);

  // The texts that would complete such a key, if one of them came next.
  std::vector<std::string> repeats() const;

  bool is_empty() const { return count_ == 0; }

 private:
  struct Container {
    bool is_object = false;
    std::vector<std::string> keys;  // Each as `, "key"`.
  };

  bool read_in_string(char byte);

  std::vector<Container> open_;
  size_t count_ = 0;
  std::string opening_;  // What has come since a member's value ended, while no key is whole.
  bool expects_key_ = false;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace millrace::grammar
