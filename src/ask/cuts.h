// Where to cut a text that is too long.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

namespace millrace {

using Fits = std::function<bool(std::string_view part)>;

// The bytes of the longest start of `text` that fits, in whole characters. The work is in proportion to that, and not
// to the text, if `guess` is of its order.
size_t longest_fitting_start(std::string_view text, size_t guess, const Fits& fits);

// Where each part but the first starts. Every part fits, and ends with a paragraph, a sentence, a line or a word: the
// first of those that does not waste most of the room. Empty if the text fits whole, or not even a character does.
std::vector<uint32_t> find_cuts(std::string_view text, size_t guess, const Fits& fits);

}  // namespace millrace
