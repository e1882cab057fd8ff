// FIPS 180-4. Weights come at up to a gigabyte a second, so SHA-256 uses the processor's SHA extensions where it can.
#include "hub/sha.h"

#include <algorithm>
#include <bit>
#include <cstring>

#if defined(__x86_64__)
#include <cpuid.h>
#include <immintrin.h>
#endif

namespace millrace {
namespace {

using ShaState = std::array<uint32_t, 8>;

// The first 32 bits of the fraction of prime^(1 / degree), for the first N primes.
template <size_t N>
constexpr std::array<uint32_t, N> prime_root_fractions(int degree) {
  __extension__ using Wide = unsigned __int128;
  std::array<uint32_t, N> fractions{};
  size_t found = 0;
  for (uint32_t candidate = 2; found < N; ++candidate) {
    uint32_t divisor = 2;
    while (candidate % divisor != 0) ++divisor;
    if (divisor != candidate) continue;
    uint64_t root = 0;
    for (int bit = 35; bit >= 0; --bit) {
      const uint64_t trial = root | (uint64_t{1} << bit);
      Wide power = 1;
      for (int i = 0; i < degree; ++i) power *= trial;
      if (power <= Wide{candidate} << (32 * degree)) root = trial;
    }
    fractions[found++] = static_cast<uint32_t>(root);
  }
  return fractions;
}

constexpr ShaState kSha1Start = {0x67452301, 0xEFCDAB89, 0x98BADCFE, 0x10325476, 0xC3D2E1F0};
constexpr ShaState kSha256Start = prime_root_fractions<8>(2);
constexpr std::array<uint32_t, 64> kSha256Rounds = prime_root_fractions<64>(3);

uint32_t big_endian_word(const char* bytes) {
  uint32_t word = 0;
  for (int i = 0; i < 4; ++i) word = word << 8 | static_cast<uint8_t>(bytes[i]);
  return word;
}

void sha1_block(ShaState& state, const char* block) {
  std::array<uint32_t, 80> w{};
  for (int t = 0; t < 16; ++t) w[t] = big_endian_word(block + 4 * t);
  for (int t = 16; t < 80; ++t) w[t] = std::rotl(w[t - 3] ^ w[t - 8] ^ w[t - 14] ^ w[t - 16], 1);
  uint32_t a = state[0], b = state[1], c = state[2], d = state[3], e = state[4];
  for (int t = 0; t < 80; ++t) {
    const uint32_t mixed = t < 20   ? ((b & c) | (~b & d)) + 0x5A827999
                           : t < 40 ? (b ^ c ^ d) + 0x6ED9EBA1
                           : t < 60 ? ((b & c) | (b & d) | (c & d)) + 0x8F1BBCDC
                                    : (b ^ c ^ d) + 0xCA62C1D6;
    const uint32_t next = std::rotl(a, 5) + mixed + e + w[t];
    e = d, d = c, c = std::rotl(b, 30), b = a, a = next;
  }
  const ShaState sums = {a, b, c, d, e};
  for (int i = 0; i < 5; ++i) state[i] += sums[i];
}

void sha256_block(ShaState& state, const char* block) {
  std::array<uint32_t, 64> w{};
  for (int t = 0; t < 16; ++t) w[t] = big_endian_word(block + 4 * t);
  for (int t = 16; t < 64; ++t) {
    const uint32_t far = w[t - 15], near = w[t - 2];
    w[t] = w[t - 16] + (std::rotr(far, 7) ^ std::rotr(far, 18) ^ (far >> 3)) + w[t - 7] +
           (std::rotr(near, 17) ^ std::rotr(near, 19) ^ (near >> 10));
  }
  auto [a, b, c, d, e, f, g, h] = state;
  for (int t = 0; t < 64; ++t) {
    const uint32_t first =
        h + (std::rotr(e, 6) ^ std::rotr(e, 11) ^ std::rotr(e, 25)) + ((e & f) ^ (~e & g)) + kSha256Rounds[t] + w[t];
    const uint32_t second = (std::rotr(a, 2) ^ std::rotr(a, 13) ^ std::rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    h = g, g = f, f = e, e = d + first, d = c, c = b, b = a, a = first + second;
  }
  const ShaState sums = {a, b, c, d, e, f, g, h};
  for (int i = 0; i < 8; ++i) state[i] += sums[i];
}

#if defined(__x86_64__)
bool has_sha_extensions() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & bit_SHA) != 0;
}

// The instructions keep the working variables as {a, b, e, f} and {c, d, g, h}, highest lane first.
__attribute__((target("sha,ssse3"))) void sha256_blocks_x86(ShaState& state, const char* blocks, size_t count) {
  const auto [a, b, c, d, e, f, g, h] = std::bit_cast<std::array<int, 8>>(state);
  __m128i abef = _mm_set_epi32(a, b, e, f);
  __m128i cdgh = _mm_set_epi32(c, d, g, h);
  const __m128i byte_swap = _mm_set_epi8(12, 13, 14, 15, 8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3);
  const auto* words = reinterpret_cast<const __m128i*>(blocks);
  for (size_t block = 0; block < count; ++block) {
    const __m128i abef_before = abef, cdgh_before = cdgh;
    __m128i w[4];  // The schedule's last sixteen words.
#pragma GCC unroll 16
    for (int i = 0; i < 16; ++i) {
      if (i < 4) {
        w[i] = _mm_shuffle_epi8(_mm_loadu_si128(words++), byte_swap);
      } else {
        const __m128i partial = _mm_add_epi32(_mm_sha256msg1_epu32(w[i % 4], w[(i + 1) % 4]),
                                              _mm_alignr_epi8(w[(i + 3) % 4], w[(i + 2) % 4], 4));
        w[i % 4] = _mm_sha256msg2_epu32(partial, w[(i + 3) % 4]);
      }
      const __m128i constants = _mm_loadu_si128(reinterpret_cast<const __m128i*>(&kSha256Rounds[4 * i]));
      const __m128i input = _mm_add_epi32(w[i % 4], constants);
      cdgh = _mm_sha256rnds2_epu32(cdgh, abef, input);
      abef = _mm_sha256rnds2_epu32(abef, cdgh, _mm_shuffle_epi32(input, 0x0E));
    }
    abef = _mm_add_epi32(abef, abef_before);
    cdgh = _mm_add_epi32(cdgh, cdgh_before);
  }
  std::array<uint32_t, 4> feba{}, hgdc{};
  std::memcpy(feba.data(), &abef, sizeof abef);
  std::memcpy(hgdc.data(), &cdgh, sizeof cdgh);
  state = {feba[3], feba[2], hgdc[3], hgdc[2], feba[1], feba[0], hgdc[1], hgdc[0]};
}
#endif

}  // namespace

Sha::Sha(Kind kind) : kind_(kind), state_(kind == Kind::sha1 ? kSha1Start : kSha256Start) {}

void Sha::compress(std::string_view blocks) {
  const size_t count = blocks.size() / kBlockBytes;
#if defined(__x86_64__)
  // Single blocks take the portable route, so every processor exercises it.
  static const bool accelerated = has_sha_extensions();
  if (kind_ == Kind::sha256 && accelerated && count > 1) return sha256_blocks_x86(state_, &blocks.front(), count);
#endif
  const auto block = kind_ == Kind::sha1 ? sha1_block : sha256_block;
  for (size_t i = 0; i < count; ++i) block(state_, &blocks[i * kBlockBytes]);
}

void Sha::update(std::string_view bytes) {
  length_ += bytes.size();
  if (!pending_.empty()) {
    const size_t taken = std::min(bytes.size(), kBlockBytes - pending_.size());
    pending_ += bytes.substr(0, taken);
    bytes.remove_prefix(taken);
    if (pending_.size() < kBlockBytes) return;
    compress(pending_);
  }
  const size_t whole = bytes.size() - bytes.size() % kBlockBytes;
  compress(bytes.substr(0, whole));
  pending_ = bytes.substr(whole);
}

std::string Sha::finish() {
  const uint64_t bits = length_ * 8;
  std::string padding = "\x80";
  while ((length_ + padding.size() + sizeof bits) % kBlockBytes != 0) padding += '\0';
  for (int shift = 56; shift >= 0; shift -= 8) padding += static_cast<char>(bits >> shift);
  update(padding);

  std::string digest;
  for (int word = 0; word < (kind_ == Kind::sha1 ? 5 : 8); ++word) {
    for (int shift = 28; shift >= 0; shift -= 4) digest += "0123456789abcdef"[state_[word] >> shift & 15];
  }
  return digest;
}

}  // namespace millrace
