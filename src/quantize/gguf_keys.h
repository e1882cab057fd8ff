// Builds the metadata of a GGUF file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "formats/gguf/metadata.h"

namespace millrace {

// Appends a number, or a string after its length, as GGUF stores it.
template <typename T>
void append_gguf(std::string& bytes, const T& value) {
  if constexpr (std::is_convertible_v<T, std::string_view>) {
    append_gguf<uint64_t>(bytes, std::string_view(value).size());
    bytes += value;
  } else {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  }
}

// llama.cpp insists on each key's type, so each is spelled out.
class GgufKeys {
 public:
  void size(const std::string& key, int64_t value) { add(key, GgufType::u32, static_cast<uint32_t>(value)); }
  void signed_size(const std::string& key, int32_t value) { add(key, GgufType::i32, value); }
  void real(const std::string& key, double value) { add(key, GgufType::f32, static_cast<float>(value)); }
  void flag(const std::string& key, bool value) { add(key, GgufType::boolean, value); }
  void text(const std::string& key, std::string_view value) { add(key, GgufType::string, value); }

  template <typename T>
  void list(const std::string& key, GgufType type, const std::vector<T>& values) {
    add(key, GgufType::array, type);
    append_gguf<uint64_t>(bytes_, values.size());
    for (const T& value : values) append_gguf(bytes_, value);
  }

  uint64_t count() const { return count_; }
  const std::string& bytes() const { return bytes_; }

  // What a reader will see. It points into this object.
  GgufMetadata read_back() const {
    const std::string file = "the new GGUF file";
    GgufCursor cursor(bytes_, file);
    return {cursor, count_};
  }

 private:
  template <typename T>
  void add(const std::string& key, GgufType type, const T& value) {
    append_gguf(bytes_, key);
    append_gguf(bytes_, type);
    append_gguf(bytes_, value);
    ++count_;
  }

  std::string bytes_;
  uint64_t count_ = 0;
};

}  // namespace millrace
