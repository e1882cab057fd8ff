// Immutable bytes with shared ownership: a mapped file, a vector, or a slice of either.
#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"

namespace millrace {

class Bytes {
 public:
  Bytes() = default;
  Bytes(std::shared_ptr<const void> owner, std::span<const std::byte> view) : owner_(std::move(owner)), view_(view) {}

  template <typename T>
  explicit Bytes(std::vector<T> values) {
    auto owner = std::make_shared<const std::vector<T>>(std::move(values));
    view_ = std::as_bytes(std::span(*owner));
    owner_ = std::move(owner);
  }

  const std::byte* data() const { return view_.data(); }
  size_t size() const { return view_.size(); }
  bool empty() const { return view_.empty(); }
  std::string_view text() const { return {reinterpret_cast<const char*>(data()), size()}; }

  // Readers copy what a file holds at a misaligned offset before they hand it on.
  template <typename T>
  std::span<const T> as() const {
    MILLRACE_CHECK(reinterpret_cast<uintptr_t>(data()) % alignof(T) == 0);
    return {reinterpret_cast<const T*>(data()), size() / sizeof(T)};
  }

  Bytes slice(size_t offset, size_t length) const {
    MILLRACE_CHECK(offset <= size() && length <= size() - offset);
    return {owner_, view_.subspan(offset, length)};
  }

 private:
  std::shared_ptr<const void> owner_;
  std::span<const std::byte> view_;
};

// Maps a regular file read-only; reads anything else (a pipe) to its end.
Bytes map_file(const std::filesystem::path& path);

}  // namespace millrace
