// Parquet, which pyarrow writes. It copies the columns of Parquet inputs itself, with their types, and gets the others
// as lines of JSON whose keys are the columns' numbers, after a line that describes all columns. A second file has a
// letter for each column, s if it holds only strings, and then the rows' numbers in the input.
//
// It sends the file in pieces, each of which is some bytes and then a gap for the values of vectors. What passes is the
// count of the bytes, of the vectors and of the gap's bytes, then the bytes, then the vectors' numbers. Counts and
// numbers have 64 bits.
#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "base/json.h"
#include "base/json_text.h"
#include "base/progress.h"
#include "base/thread_pool.h"
#include "io/python_helper.h"
#include "table/writers/layout.h"

namespace millrace {
namespace {

constexpr const char* kColumnTypeNames[] = {"text", "number", "count", "truth", "vector", "texts", "text", "object"};

// Fills a batch of pieces on several threads, while one of them gives the batch before to the sink.
class GapFiller {
 public:
  GapFiller(const WrittenTable& table, const ByteSink& sink) : table_(table), sink_(sink) {}

  void take(std::string_view bytes) {
    received_ += bytes;
    std::string_view rest = received_;
    for (Sizes sizes; rest.size() >= sizeof sizes;) {
      std::memcpy(&sizes, rest.data(), sizeof sizes);
      const size_t end = sizeof sizes + sizes.bytes + sizeof(uint64_t) * sizes.vectors;
      if (rest.size() < end) break;
      add(sizes, rest.substr(sizeof sizes, end - sizeof sizes));
      rest.remove_prefix(end);
    }
    received_.erase(0, received_.size() - rest.size());
  }

  void finish() {
    MILLRACE_CHECK(received_.empty());
    while (open_count_ + filled_count_ > 0) turn();
  }

 private:
  static constexpr int kPiecesInBatch = 8;

  struct Sizes {
    uint64_t bytes = 0;
    uint64_t vectors = 0;
    uint64_t gap = 0;
  };

  struct Piece {
    std::string bytes;
    std::vector<uint64_t> vectors;
    size_t full_size = 0;
  };

  void add(const Sizes& sizes, std::string_view body) {
    Piece& piece = open_[open_count_++];
    piece.full_size = sizes.bytes + sizes.gap;
    piece.bytes.reserve(piece.full_size);
    piece.bytes = body.substr(0, sizes.bytes);
    piece.vectors.resize(sizes.vectors);
    std::ranges::copy(body.substr(sizes.bytes), reinterpret_cast<char*>(piece.vectors.data()));
    if (open_count_ == kPiecesInBatch) turn();
  }

  void fill(Piece& piece) {
    for (const uint64_t number : piece.vectors) {
      const std::vector<float> values = table_.vector(number);
      piece.bytes.append(reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size());
    }
    MILLRACE_CHECK(piece.bytes.size() == piece.full_size);
    if (!piece.vectors.empty()) progress_.advance(std::ssize(piece.vectors));
  }

  void turn() {
    pool_.parallel_for(1 + open_count_, [this](int64_t index, int) {
      if (index > 0) return fill(open_[index - 1]);
      for (const Piece& piece : std::span(filled_).first(filled_count_)) sink_(piece.bytes);
    });
    open_.swap(filled_);
    filled_count_ = std::exchange(open_count_, 0);
  }

  const WrittenTable& table_;
  const ByteSink& sink_;
  Progress progress_{"Packing", table_.vector_count, "vectors"};
  ThreadPool pool_{table_.vector_count > 0 ? std::min(default_thread_count(), 1 + kPiecesInBatch) : 1};
  std::string received_;  // The start of a piece.
  std::vector<Piece> open_{kPiecesInBatch};
  std::vector<Piece> filled_{kPiecesInBatch};
  int open_count_ = 0;
  int filled_count_ = 0;
};

class ParquetWriter final : public TableWriter {
 public:
  ParquetWriter(TableLayout layout, const Input& input, std::filesystem::path scratch_folder)
      : layout_(std::move(layout)),
        input_(input),
        scratch_folder_(std::move(scratch_folder)),
        holds_json_(layout_.columns().size()) {}

  std::string header() const override {
    Json columns = Json::array();
    for (const OutputColumn& column : layout_.columns()) {
      Json& entry = columns.emplace_back(Json{{"name", column.name}});
      if (is_copied(column)) entry["copy"] = input_.columns()[column.source];
      if (column.type) entry["type"] = kColumnTypeNames[static_cast<int>(*column.type)];
      if (column.type == ColumnType::object) entry["schema"] = parse_json(column.schema, "the schema");
    }
    return dump_json(columns) + "\n";
  }

  WrittenRow write(const TableRow& row, std::span<const std::string> added) const override {
    std::string line;
    layout_.visit(row, added, [&](size_t index, std::optional<OutputValue> value) {
      if (!value || is_copied(layout_.columns()[index])) return;
      if (!value->json.empty() && !holds_json_[index]) holds_json_[index] = true;
      (line += fmt::format(R"(,"{}":)", index)) += value->json.empty() ? json_string(value->text) : value->json;
    });
    line.front() = '{';
    return {std::move(line += "}\n")};
  }

  bool keeps_vectors_apart() const override { return true; }
  bool needs_packing() const override { return true; }

  void pack(const WrittenTable& table, const ByteSink& sink) const override {
    File numbers = File::scratch(scratch_folder_);
    for (const std::atomic<bool>& flag : holds_json_) numbers.append(flag ? "j" : "s");
    numbers.append({reinterpret_cast<const char*>(table.rows.data()), sizeof(RowNumber) * table.rows.size()});
    std::vector<const File*> files = input_.parquet_files();
    files.insert(files.begin(), {&table.bytes, &numbers});
    GapFiller filler(table, sink);
    PythonHelper("write-parquet", files, scratch_folder_).read_all([&](std::string_view bytes) { filler.take(bytes); });
    filler.finish();
  }

 private:
  bool is_copied(const OutputColumn& column) const {
    return !column.type && !input_.facts().arrow_types[column.source].empty();
  }

  TableLayout layout_;
  const Input& input_;
  std::filesystem::path scratch_folder_;
  mutable std::vector<std::atomic<bool>> holds_json_;  // For each column: whether it has more than strings.
};

}  // namespace

std::unique_ptr<TableWriter> make_parquet_writer(TableLayout layout, const Input& input,
                                                 const std::filesystem::path& scratch_folder) {
  return std::make_unique<ParquetWriter>(std::move(layout), input, scratch_folder);
}

void join_parquet(std::span<const File> parts, const std::filesystem::path& scratch_folder, const ByteSink& sink) {
  require_python("the shards are Parquet files", "parquet");
  std::vector<const File*> files;
  for (const File& part : parts) files.push_back(&part);
  PythonHelper("join-parquet", files, scratch_folder).read_all(sink);
}

}  // namespace millrace
