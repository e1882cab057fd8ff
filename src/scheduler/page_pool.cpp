#include "scheduler/page_pool.h"

#include <algorithm>

#include "base/error.h"

namespace millrace {

PagePool::PagePool(int pages, int max_idle) : capacity_(pages), max_idle_(std::max(max_idle, 1)) {}

PageId PagePool::take() {
  MILLRACE_CHECK(available() > 0);
  if (free_.empty() && idle_ < max_idle_ && std::ssize(pages_) < capacity_) {
    free_.push_back(static_cast<PageId>(pages_.size()));
    pages_.emplace_back();
  }
  if (free_.empty()) {
    const PageId page = oldest_;
    hold(page);
    return page;
  }
  const PageId page = free_.back();
  free_.pop_back();
  pages_[page].holders = 1;
  ++held_;
  return page;
}

void PagePool::hold(PageId page) {
  Page& entry = pages_[page];
  if (entry.holders++ > 0) return;
  (entry.older == kNoPage ? oldest_ : pages_[entry.older].newer) = entry.newer;
  (entry.newer == kNoPage ? newest_ : pages_[entry.newer].older) = entry.older;
  --idle_;
  ++held_;
}

void PagePool::release(PageId page, bool keep) {
  Page& entry = pages_[page];
  MILLRACE_CHECK(entry.holders > 0);
  if (--entry.holders > 0) return;
  --held_;
  if (!keep) {
    free_.push_back(page);
    return;
  }
  entry.older = newest_;
  entry.newer = kNoPage;
  (newest_ == kNoPage ? oldest_ : pages_[newest_].newer) = page;
  newest_ = page;
  ++idle_;
}

}  // namespace millrace
