// Base64, as RFC 4648 defines it.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace millrace {

std::string encode_base64(std::span<const std::byte> bytes);

std::optional<std::string> decode_base64(std::string_view text);  // Nothing if it holds another character.

}  // namespace millrace
