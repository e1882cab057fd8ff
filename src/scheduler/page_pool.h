// Counts the holders of each cache page, and decides which page is handed out next.
#pragma once

#include <cstdint>
#include <vector>

namespace millrace {

using PageId = int32_t;
inline constexpr PageId kNoPage = -1;

// A page is held, free, or idle: nobody holds it, but its contents are kept in case they are wanted again.
class PagePool {
 public:
  // Pages that were never used are left alone while `max_idle` others are idle. That bounds the memory of a cache
  // which takes it only as it is written.
  PagePool(int pages, int max_idle);

  int available() const { return capacity_ - held_; }
  int holders(PageId page) const { return pages_[page].holders; }

  // A free page or else the one that has been idle longest, with one holder. One must be available.
  PageId take();
  void hold(PageId page);
  // With its last holder gone, the page becomes idle if `keep` is set, and free if not.
  void release(PageId page, bool keep);

 private:
  struct Page {
    int holders = 0;
    PageId older = kNoPage;  // Neighbours among the idle pages.
    PageId newer = kNoPage;
  };

  int capacity_;
  int max_idle_;
  int held_ = 0;
  int idle_ = 0;
  std::vector<Page> pages_;  // Those that were ever used.
  std::vector<PageId> free_;
  PageId oldest_ = kNoPage;
  PageId newest_ = kNoPage;
};

}  // namespace millrace
