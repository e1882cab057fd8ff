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

std::string encode_base64(std::span<const std::byte> bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  for (size_t start = 0; start < bytes.size(); start += 3) {
    const size_t count = std::min<size_t>(3, bytes.size() - start);
    uint32_t group = 0;
    for (size_t i = 0; i < count; ++i) group |= std::to_integer<uint32_t>(bytes[start + i]) << (16 - 8 * i);
    for (size_t i = 0; i <= count; ++i) text[start / 3 * 4 + i] = kBase64Digits[(group >> (18 - 6 * i)) & 63];
  }
  return text;
}

std::optional<std::string> decode_base64(std::string_view text) {
  text = text.substr(0, text.find('='));
  std::string bytes(text.size() * 3 / 4, '\0');
  uint32_t buffer = 0;
  size_t filled = 0;
  for (int bits = 0; const char digit : text) {
    const int value = kBase64Values[static_cast<unsigned char>(digit)];
    if (value < 0) return std::nullopt;
    buffer = buffer << 6 | static_cast<uint32_t>(value);
    if ((bits += 6) >= 8) bytes[filled++] = static_cast<char>(buffer >> (bits -= 8));
  }
  return bytes;
}

}  // namespace millrace
