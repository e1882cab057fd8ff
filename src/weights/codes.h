// Integer codes, between a byte each and the little-endian bit streams that layouts hold.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace millrace {

// `bits` is 1 to 8, and the stream takes ceil(codes * bits / 8) bytes, which need not be aligned.
void unpack_codes(const void* stream, int bits, std::span<uint8_t> codes);
void pack_codes(std::span<const uint8_t> codes, int bits, void* stream);

}  // namespace millrace
