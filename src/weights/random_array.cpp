#include "weights/random_array.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <vector>

#include "base/arithmetic.h"
#include "weights/array.h"
#include "weights/codes.h"

namespace millrace {
namespace {

// Whole codes of 3, 5 and 6 bits fit in this many bytes, which also keeps a window aligned.
constexpr size_t kWindowStep = 15 * 256;
constexpr size_t kPoolBytes = kWindowStep * 16 * 137;  // Whole pages.
constexpr size_t kKeptViewBytes = 32 * kPoolBytes;     // Enough for any layer's matrix.

size_t element_bits(const Distribution& distribution) {
  return distribution.bits != 0 ? distribution.bits : 8 * dtype_size(distribution.dtype);
}

// The sum of four uniform numbers is bell-shaped enough, and needs no logarithm.
float draw(const Distribution& distribution, uint64_t bits) {
  const auto sum = static_cast<int>((bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48));
  const float value = distribution.mean + distribution.deviation * (static_cast<float>(sum - 131070) / 37837.2F);
  return distribution.either_sign && (bits & 1) != 0 ? -value : value;
}

uint8_t draw_integer(const Distribution& distribution, uint64_t bits) {
  const float value = draw(distribution, bits);
  if (distribution.either_sign) return static_cast<uint8_t>(static_cast<int>(std::clamp(value, -128.0F, 127.0F)));
  return static_cast<uint8_t>(std::clamp(value + 0.5F, 0.0F, static_cast<float>((1 << distribution.bits) - 1)));
}

// Memory that can be mapped many times side by side, which makes it look as long as is needed.
class RandomPool {
 public:
  explicit RandomPool(const Distribution& distribution) : descriptor_(memfd_create("random weights", MFD_CLOEXEC)) {
    const Bytes contents = fresh_random_array(distribution, kPoolBytes * 8 / element_bits(distribution), 0);
    if (descriptor_ < 0 || write(descriptor_, contents.data(), kPoolBytes) != static_cast<ssize_t>(kPoolBytes)) {
      fail("cannot allocate memory for random weights: {}", system_error_text());
    }
    kept_view_ = map_repeated(kKeptViewBytes);
  }
  ~RandomPool() { close(descriptor_); }
  RandomPool(const RandomPool&) = delete;
  RandomPool& operator=(const RandomPool&) = delete;

  Bytes window(size_t offset, size_t size) const {
    const size_t end = offset + size;
    return (end <= kKeptViewBytes ? kept_view_ : map_repeated(round_up(end, kPoolBytes))).slice(offset, size);
  }

 private:
  Bytes map_repeated(size_t size) const {
    void* address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (address == MAP_FAILED) fail("cannot map {} bytes of random weights: {}", size, system_error_text());
    std::shared_ptr<void> owner(address, [size](void* mapped) { munmap(mapped, size); });
    auto* start = static_cast<std::byte*>(address);
    for (size_t offset = 0; offset < size; offset += kPoolBytes) {
      if (mmap(start + offset, kPoolBytes, PROT_READ, MAP_SHARED | MAP_FIXED, descriptor_, 0) == MAP_FAILED) {
        fail("cannot map {} bytes of random weights: {}", size, system_error_text());
      }
    }
    return {std::move(owner), {start, size}};
  }

  int descriptor_;
  Bytes kept_view_;
};

}  // namespace

Bytes fresh_random_array(const Distribution& distribution, size_t count, uint64_t seed) {
  const Array<std::byte> out(1, ceil_div<size_t>(count * element_bits(distribution), 8));
  if (distribution.bits != 0) {
    std::vector<uint8_t> codes(count);
    for (size_t i = 0; i < count; ++i) codes[i] = draw_integer(distribution, random_bits(seed, i));
    pack_codes(codes, distribution.bits, out.all().data());
  } else {
    std::vector<float> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = draw(distribution, random_bits(seed, i));
    from_floats(values, distribution.dtype, out.all().data());
  }
  return out.bytes();
}

Bytes pooled_random_array(const Distribution& distribution, size_t count, uint64_t seed) {
  static std::mutex mutex;
  static std::map<Distribution, RandomPool> pools;
  const std::scoped_lock lock(mutex);
  const RandomPool& pool = pools.try_emplace(distribution, distribution).first->second;
  const size_t offset = random_bits(seed, 0) % (kPoolBytes / kWindowStep) * kWindowStep;
  return pool.window(offset, ceil_div<size_t>(count * element_bits(distribution), 8));
}

}  // namespace millrace
