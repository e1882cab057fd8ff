#include "text/marked_text.h"

#include <algorithm>
#include <utility>

namespace millrace {
namespace {

auto first_range_past(const std::vector<MarkedText::Range>& ranges, size_t position) {
  return std::partition_point(ranges.begin(), ranges.end(),
                              [&](const MarkedText::Range& range) { return range.end <= position; });
}

}  // namespace

MarkedText::MarkedText(std::string text, bool from_user) : text_(std::move(text)) {
  if (from_user) mark(0, size());
}

bool MarkedText::has_user_bytes(size_t begin, size_t end) const {
  const auto range = first_range_past(user_, begin);
  return range != user_.end() && range->begin < end;
}

void MarkedText::append(std::string_view text, bool from_user) {
  if (from_user) mark(size(), size() + text.size());
  text_ += text;
}

void MarkedText::append(const MarkedText& other, size_t begin, size_t end) {
  for (auto range = first_range_past(other.user_, begin); range != other.user_.end() && range->begin < end; ++range) {
    mark(size() + std::max(range->begin, begin) - begin, size() + std::min(range->end, end) - begin);
  }
  text_.append(other.text_, begin, end - begin);
}

MarkedText MarkedText::slice(size_t begin, size_t end) const {
  MarkedText part;
  part.append(*this, begin, end);
  return part;
}

void MarkedText::mark(size_t begin, size_t end) {
  if (begin == end) return;
  if (!user_.empty() && user_.back().end == begin) {
    user_.back().end = end;
  } else {
    user_.push_back({begin, end});
  }
}

}  // namespace millrace
