#include "base/base64.h"

#include <algorithm>
#include <array>
#include <cstdint>

namespace millrace {
namespace {

constexpr std::string_view kBase64Digits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

constexpr auto kBase64Values = [] {
  std::array<int, 256> values{};
  values.fill(-1);
  for (int value = 0; value < 64; ++value) values[static_cast<unsigned char>(kBase64Digits[value])] = value;
  return values;
}();

}  // namespace

// Vectors make up most of some journals, so both directions take whole groups of three bytes at a time.
std::string encode_base64(std::span<const std::byte> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  char* out = text.data();
  const auto put = [&out](const std::byte* three) {
    const uint32_t group = std::to_integer<uint32_t>(three[0]) << 16 | std::to_integer<uint32_t>(three[1]) << 8 |
                           std::to_integer<uint32_t>(three[2]);
    out[0] = kBase64Digits[group >> 18];
    out[1] = kBase64Digits[group >> 12 & 63];
    out[2] = kBase64Digits[group >> 6 & 63];
    out[3] = kBase64Digits[group & 63];
    out += 4;
  };
  for (; bytes.size() >= 3; bytes = bytes.subspan(3)) put(bytes.data());
  if (bytes.empty()) return text;
  std::array<std::byte, 3> last{};
  std::ranges::copy(bytes, last.begin());
  put(last.data());
  std::fill(out - 3 + bytes.size(), out, '=');
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find('='));
  const size_t size = text.size() * 3 / 4;
  std::string bytes(size + 3, '\0');
  char* out = bytes.data();
  int all_values = 0;  // Negative after a character that is no digit.
  const auto take = [&](std::string_view four) {
    const auto value = [&](int at) { return kBase64Values[static_cast<unsigned char>(four[at])]; };
    const int group = value(0) << 18 | value(1) << 12 | value(2) << 6 | value(3);
    all_values |= group;
    out[0] = static_cast<char>(group >> 16);
    out[1] = static_cast<char>(group >> 8);
    out[2] = static_cast<char>(group);
    out += 3;
  };
  for (; text.size() >= 4; text.remove_prefix(4)) take(text);
  take(std::string(text) + "AAAA");
  if (all_values < 0) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

}  // namespace millrace
