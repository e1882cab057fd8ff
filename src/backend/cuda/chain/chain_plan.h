// Which norms and multiplies of a lone row run as one kernel, and how that kernel shares out its work and memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "backend/cuda/device/target.h"
#include "base/arithmetic.h"

namespace millrace::cuda {

inline constexpr int kMostLinks = 5;

// A chain takes all of shared memory and starts slowly. Between other kernels, only a whole dense layer pays for that.
inline constexpr int kFewestLinks = 3;

inline constexpr int kChainWarps = 8;        // That multiply. One more fetches.
inline constexpr int kChainBlockCols = 256;  // A warp prepares this many inputs at a time.

// One multiply of a chain, and the norm that makes its input.
struct Link {
  AddNorm norm;  // Empty if the input is there already.
  Linear linear;

  constexpr bool has_norm() const { return norm.out.data != nullptr; }
};

// What a chain must know of a weight. A unit is the rows that one block multiplies from end to end.
struct ChainedShape {
  bool is_tiled = false;
  int units = 0;
  int stage_bytes = 0;  // The most that is fetched at once.
};

// A link's input in shared memory: 16 bits for each value, and a scale for each 32. Its norm's weights lie behind it.
constexpr int chain_row_bytes(int cols) { return round_up(cols, kChainBlockCols) / 8 * 17; }

// Shared memory holds the ring, then the inputs.
struct ChainPlan {
  int stage_bytes = 0;
  int stages = 0;
  int stages_in_flight = 0;
  int in_flight_before_link = 0;   // For a link that the block has not begun to multiply,
  int in_flight_before_chain = 0;  // and for the first such.
  int input_bytes = 0;
  int first_block[kMostLinks] = {};  // The one that takes a link's first unit. The others follow in turn.
};

// Every block prepares the inputs for itself, which for two rows already costs more than a chain saves.
bool takes_chains(const Target& target, int rows);

// Whether a chain can hold this norm, and whether it can then make this multiply's input.
bool can_chain(const Target& target, const AddNorm& norm);
bool can_chain(const AddNorm& norm, const Linear& linear);

// None if the links cannot share a kernel.
std::optional<ChainPlan> plan_chain(const Target& target, std::span<const Link> links,
                                    std::span<const ChainedShape> weights);

}  // namespace millrace::cuda
