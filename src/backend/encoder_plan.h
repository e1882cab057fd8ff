// An encoder's step, spelled out for the kernels of every back end.
#pragma once

#include <algorithm>
#include <vector>

#include "backend/encoder_batch.h"

namespace millrace {

struct EncoderRow {
  int32_t place = 0;  // In its sequence.
  int32_t type = 0;
};

// Queries of one sequence that attend together.
struct EncoderTile {
  int32_t first_row = 0;  // Of the sequence.
  int32_t length = 0;     // Likewise.
  int32_t first_query = 0;
};

struct EncoderPlan {
  void load(const EncoderLayout& layout, int tile_queries) {
    tokens.assign(layout.tokens.begin(), layout.tokens.end());
    rows.clear();
    tiles.clear();
    for (const BatchSequence& sequence : layout.sequences) {
      for (int query = 0; query < sequence.tokens; query += tile_queries)
        tiles.push_back({static_cast<int32_t>(rows.size()), sequence.tokens, query});
      for (int place = 0; place < sequence.tokens; ++place)
        rows.push_back({place, sequence.second_text > 0 && place >= sequence.second_text ? 1 : 0});
    }
    // The longest first, so that none of them is left to run alone at the end.
    std::ranges::stable_sort(tiles, std::ranges::greater(), &EncoderTile::length);
  }

  std::vector<Token> tokens;
  std::vector<EncoderRow> rows;
  std::vector<EncoderTile> tiles;
};

}  // namespace millrace
