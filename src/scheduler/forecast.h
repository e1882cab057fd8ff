// Predicts how many pages will be free in the steps to come, so that a sequence starts only if it can go on.
#pragma once

#include <cstdint>
#include <vector>

#include "scheduler/sequence.h"

namespace millrace {

// One sequence's use of pages over time. Time is counted in periods of kTokensPerPage steps, in each of which a
// sequence grows by one page for every layer group.
struct PageDemand {
  int pages = 0;   // For the tokens that it has now, less those that it borrows.
  int growth = 0;  // Further pages in each of the first `ramp` periods.
  int ramp = 0;
  int steps = 1;  // Until it ends.

  int periods() const;
  int pages_in(int period) const;
};

class Forecast {
 public:
  explicit Forecast(SchedulerConfig config);

  PageDemand demand(const Sequence& sequence, int computed, int borrowed_pages) const;

  // A forecast is the pages that would be free if no sequence held any, less the demands that are added.
  void clear();
  void add_pages(int pages) { pages_ += pages; }
  void add(const PageDemand& demand);

  // How many sequences like this one could start now without ever exhausting the pool.
  int room_for(const PageDemand& demand) const;
  // How many could start in every step, for ever.
  double sustainable_rate(const PageDemand& demand) const;

  // Most rows stop long before their limit. These two teach the forecast when.
  void count_generated(int tokens) { generated_ += tokens; }
  void count_early_stop();

 private:
  int expected_growth(const Sequence& sequence) const;

  // How the use of pages, and its slope, change at the start of a period.
  struct Change {
    int64_t pages = 0;
    int64_t growth = 0;
  };

  SchedulerConfig config_;
  int64_t pages_ = 0;
  std::vector<Change> changes_;  // [periods]
  double generated_ = 0;
  double early_stops_ = 0;
};

}  // namespace millrace
