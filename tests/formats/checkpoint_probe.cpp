// Writes what the readers make of a checkpoint to standard output, for the Python tests to compare:
//   checkpoint_probe PATH [NAME ROWS COLS]...   the tensors' values as FP32; a vector has 0 columns
#include <cstdio>
#include <string>
#include <vector>

#include "formats/checkpoint.h"

int main(int count, char** arguments) try {
  if (count % 3 != 2) millrace::fail("usage: checkpoint_probe PATH [NAME ROWS COLS]...");
  const auto checkpoint = millrace::open_checkpoint(arguments[1], 2);
  const auto print = [](const std::vector<float>& values) { std::fwrite(values.data(), 4, values.size(), stdout); };
  for (int i = 2; i < count; i += 3) {
    const int rows = std::stoi(arguments[i + 1]);
    const int cols = std::stoi(arguments[i + 2]);
    if (cols == 0) {
      print(checkpoint->vector(arguments[i], rows));
      continue;
    }
    const millrace::Weight weight = checkpoint->matrix(arguments[i], rows, cols);
    std::vector<float> values(cols);
    for (int row = 0; row < rows; ++row) {
      millrace::decode_row(weight, row, values);
      print(values);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
