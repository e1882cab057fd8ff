#include "weights/codes.h"

#include <array>
#include <bit>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"

namespace millrace {
namespace {

// Eight codes fill one word when they have a byte each, and `Bits` bytes when packed. Three steps go from one form to
// the other, each moving half of every lane.
template <int Bits>
struct EightCodes {
  static constexpr uint64_t kOnes = ((uint64_t{1} << Bits) - 1) * 0x0001000100010001ULL;
  static constexpr uint64_t kTwos = ((uint64_t{1} << 2 * Bits) - 1) * 0x0000000100000001ULL;
  static constexpr uint64_t kFours = (uint64_t{1} << 4 * Bits) - 1;

  // Moving 3, 5 or 6 bytes stalls the processor, so whole words are moved while they stay within the stream.
  static bool has_room(size_t index, size_t words) {
    return !std::has_single_bit(unsigned{Bits}) && index + 3 <= words;
  }

  static void unpack(const uint8_t* stream, uint8_t* codes, size_t words) {
    for (size_t i = 0; i < words; ++i) {
      uint64_t word = 0;
      if (has_room(i, words)) {
        std::memcpy(&word, stream + i * Bits, 8);
      } else {
        std::memcpy(&word, stream + i * Bits, Bits);
      }
      word = (word & kFours) | (word >> 4 * Bits & kFours) << 32;
      word = (word & kTwos) | (word >> 2 * Bits & kTwos) << 16;
      word = (word & kOnes) | (word >> Bits & kOnes) << 8;
      std::memcpy(codes + i * 8, &word, 8);
    }
  }

  static void pack(const uint8_t* codes, uint8_t* stream, size_t words) {
    for (size_t i = 0; i < words; ++i) {
      uint64_t word = 0;
      std::memcpy(&word, codes + i * 8, 8);
      word = (word & kOnes) | (word >> 8 & kOnes) << Bits;
      word = (word & kTwos) | (word >> 16 & kTwos) << 2 * Bits;
      word = (word & kFours) | (word >> 32) << 4 * Bits;
      if (has_room(i, words)) {
        std::memcpy(stream + i * Bits, &word, 8);
      } else {
        std::memcpy(stream + i * Bits, &word, Bits);
      }
    }
  }
};

struct CodeMovers {
  void (*unpack)(const uint8_t*, uint8_t*, size_t);
  void (*pack)(const uint8_t*, uint8_t*, size_t);
};

template <int... Bits>
constexpr std::array<CodeMovers, 8> kCodeMovers = {{{EightCodes<Bits>::unpack, EightCodes<Bits>::pack}...}};

const CodeMovers& code_movers(int bits) {
  MILLRACE_CHECK(bits >= 1 && bits <= 8);
  return kCodeMovers<1, 2, 3, 4, 5, 6, 7, 8>[bits - 1];
}

}  // namespace

void unpack_codes(const void* stream, int bits, std::span<uint8_t> codes) {
  const auto unpack = code_movers(bits).unpack;
  const auto* bytes = static_cast<const uint8_t*>(stream);
  const size_t words = codes.size() / 8;
  unpack(bytes, codes.data(), words);
  if (const size_t rest = codes.size() % 8; rest != 0) {
    std::array<uint8_t, 8> packed{};
    std::array<uint8_t, 8> spread{};
    std::memcpy(packed.data(), bytes + words * bits, ceil_div<size_t>(rest * bits, 8));
    unpack(packed.data(), spread.data(), 1);
    std::memcpy(codes.data() + words * 8, spread.data(), rest);
  }
}

void pack_codes(std::span<const uint8_t> codes, int bits, void* stream) {
  const auto pack = code_movers(bits).pack;
  auto* bytes = static_cast<uint8_t*>(stream);
  const size_t words = codes.size() / 8;
  pack(codes.data(), bytes, words);
  if (const size_t rest = codes.size() % 8; rest != 0) {
    std::array<uint8_t, 8> spread{};
    std::array<uint8_t, 8> packed{};
    std::memcpy(spread.data(), codes.data() + words * 8, rest);
    pack(spread.data(), packed.data(), 1);
    std::memcpy(bytes + words * bits, packed.data(), ceil_div<size_t>(rest * bits, 8));
  }
}

}  // namespace millrace
