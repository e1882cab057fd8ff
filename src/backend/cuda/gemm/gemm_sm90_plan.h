// Which of Hopper's two multiply kernels runs a shape, and how it is cut up.
#pragma once

#include <algorithm>
#include <variant>

#include "backend/cuda/device/target.h"

namespace millrace::cuda {

inline constexpr int kStepBytes = 128;  // Of each operand's row, in one step along K.
inline constexpr int kTileRows = 128;
inline constexpr int kMostStreamedRows = 64;

// A gated multiply rounds this many results of a row, which are a tile's, to fp8 with one scale.
inline constexpr int kFp8RunCols = 128;

// From this many rows on, the widest tiles are as good as any for a gated matrix, and only they can write fp8.
inline constexpr int kFewestRowsToFp8 = 256;

// The scales differ from those of smaller batches, so a deterministic run does without.
constexpr bool gates_to_fp8(const Target& target) { return target.kernels == Kernels::sm90 && !target.deterministic; }

struct GemmShape {
  int rows = 0;       // Tokens.
  int outputs = 0;    // The weight's stacked rows.
  int row_bytes = 0;  // K times the size of a value.
  bool gated = false;
  bool by_expert = false;  // Each tile of rows has weights of its own, of `outputs` rows.
  bool to_fp8 = false;
};

// Many rows: persistent pairs of blocks, each block on kTileRows x tile_cols of the result at a time.
struct TiledPlan {
  int tile_cols = 256;
  int row_tiles = 0;
  int col_tiles = 0;
  int band = 0;  // Pairs of row tiles that sweep the columns together, their activations staying in L2. 0: by expert.
  int blocks = 0;

  struct Tile {
    int row = 0;
    int col = 0;
    bool shares_weights = false;  // With the pair's other tile. Otherwise they share activations.
  };

  // Two tiles of a pair lie one above the other; in a last, odd row of tiles, and by expert, side by side.
  constexpr int stacked_pairs() const { return row_tiles / 2 * col_tiles; }
  constexpr int pairs_in_row() const { return (col_tiles + 1) / 2; }
  constexpr int pairs() const {
    return band == 0 ? row_tiles * pairs_in_row() : stacked_pairs() + (row_tiles % 2) * pairs_in_row();
  }
  constexpr Tile expert_tile(int pair, int rank) const {
    return {pair / pairs_in_row(), pair % pairs_in_row() * 2 + rank, false};
  }

  // The tile of block `rank` (0 or 1) in a pair. It may lie past the last column.
  constexpr Tile tile(int pair, int rank) const {
    if (pair >= stacked_pairs()) return {row_tiles - 1, 2 * (pair - stacked_pairs()) + rank, false};
    const int first = pair / (band * col_tiles) * band;
    const int height = std::min(band, row_tiles / 2 - first);
    const int within = pair - first * col_tiles;
    return {2 * (first + within % height) + rank, within / height, true};
  }
};

// Few rows: the weights are the tensor cores' tall operand and stream through once. A cluster of `splits` blocks
// shares kTileRows of them along K.
struct StreamedPlan {
  int tokens = 0;  // The rows, rounded up to a power of two from 8.
  int splits = 1;
  int stages = 0;

  constexpr int stage_bytes() const { return (kTileRows + tokens) * kStepBytes; }
};

std::variant<TiledPlan, StreamedPlan> plan_gemm_sm90(const Target& target, const GemmShape& shape);

}  // namespace millrace::cuda
