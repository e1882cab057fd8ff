// Gives sequences their pages: from the prefix cache, from a parent, or new. All layer groups draw on one pool.
#pragma once

#include <vector>

#include "scheduler/page_pool.h"
#include "scheduler/prefix_cache.h"
#include "scheduler/sequence.h"

namespace millrace {

struct PageMove {
  PageId from = 0;
  PageId to = 0;
};

// The start of a sequence that need not be computed.
struct PrefixMatch {
  int tokens = 0;
  int borrowed_pages = 0;  // Pages of it that running sequences hold already.
  PrefixNode* node = nullptr;
};

// The most pages that one layer group holds for a sequence of `length` tokens, which advances `chunk` at a time.
int group_pages(int window, int length, int chunk);

// The longest sequence that can run in the pool, if need be alone.
int longest_sequence(const SchedulerConfig& config);

class PageTables {
 public:
  explicit PageTables(const SchedulerConfig& config);

  int available() const { return pool_.available(); }

  PrefixMatch match(const Sequence& sequence);
  // Two ways to start: at a match that was just found, or at `child.computed` tokens of a running parent.
  void adopt(Sequence& sequence, const PrefixMatch& match);
  void share(const Sequence& parent, Sequence& child);

  // Moves `computed` on by `tokens`, or returns false if the pool lacks the pages. Pages that this fills can be
  // matched at once, since a step writes all its keys before it reads any.
  bool extend(Sequence& sequence, int tokens, std::vector<PageMove>& copies);

  // Lets go of the pages that a finished plan copies. Until now, none could become another copy's target.
  void release_sources(const std::vector<PageMove>& copies);

  void release(Sequence& sequence);
  void forget_prefixes() { cache_.forget_all(); }

 private:
  PageId take();
  void drop(PageId page) { pool_.release(page, cache_.is_published(page)); }
  void drop_before_windows(Sequence& sequence);
  bool must_copy(const Sequence& sequence, const std::vector<PageId>& table) const;
  void publish(Sequence& sequence);

  std::vector<int> windows_;
  bool prefix_caching_;
  PagePool pool_;
  PrefixCache cache_;
};

}  // namespace millrace
