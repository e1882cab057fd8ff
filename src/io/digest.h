// 128-bit content hashes (XXH3). They tell accidental changes apart; they are no defence against a forger.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

struct XXH3_state_s;

namespace millrace {

struct Digest {
  uint64_t high = 0;
  uint64_t low = 0;

  std::string hex() const;
  auto operator<=>(const Digest&) const = default;
};

Digest digest_of(std::string_view bytes);
uint64_t checksum_of(std::string_view bytes, uint64_t seed = 0);

class Digester {
 public:
  Digester();

  void add(std::string_view bytes);
  void add_part(std::string_view bytes);  // With its length, so that ("ab", "c") and ("a", "bc") differ.
  void add_number(uint64_t number);
  Digest digest() const;

 private:
  std::unique_ptr<XXH3_state_s, void (*)(XXH3_state_s*)> state_;
};

}  // namespace millrace
