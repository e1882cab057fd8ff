// Tables in every form that `run` reads, with their prompts and labels. What is written of a row must read back as it.
#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/json.h"
#include "base/utf8.h"
#include "fuzz/target.h"
#include "job/source.h"
#include "table/readers/delimited.h"
#include "table/table_writer.h"

namespace millrace::fuzz {
namespace {

std::string zstd_packed(std::string_view text) {
  std::string packed(ZSTD_compressBound(text.size()), '\0');
  packed.resize(ZSTD_compress(packed.data(), packed.size(), text.data(), text.size(), 1));
  return packed;
}

std::string gzip_packed(std::string text) {
  std::string packed(text.size() + 64, '\0');
  z_stream stream{};
  deflateInit2(&stream, 1, Z_DEFLATED, 16 + MAX_WBITS, 1, Z_DEFAULT_STRATEGY);
  stream.next_in = reinterpret_cast<Bytef*>(text.data());
  stream.avail_in = text.size();
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = packed.size();
  deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  return packed;
}

void check_written_row(const Input& input, const TableRow& row, std::string_view line, TableFormat format) {
  require(line.ends_with('\n') && is_valid_utf8(line), "a written row is a UTF-8 line");
  if (format == TableFormat::jsonl) {
    require(std::ranges::count(line, '\n') == 1 && succeeds([&] { parse_json(line, "a row"); }),
            "a written row is JSON");
    return;
  }
  std::vector<std::string> cells;
  const DelimitedRecord record = read_delimited_record(line, {format == TableFormat::csv ? ',' : '\t'}, &cells);
  require(record.full_size == line.size() && cells.size() > input.columns().size(), "a written row is one record");
  require(std::ranges::none_of(cells, reads_as_formula), "no written cell is a formula");
  for (const Cell& cell : row.cells) {
    require(cells[cell.column] == (reads_as_formula(cell.text) ? "'" : "") + cell.text, "cells read back as they were");
  }
}

void run_table(std::string_view input) {
  if (input.find("PAR1") != std::string_view::npos) fail("Parquet is read by pyarrow, in another process");
  const Parts parts(input);
  const std::filesystem::path& folder = fresh_folder();
  ColumnSpec column{.question = {.prompt = PromptTemplate(std::string(parts["prompt"]))},
                    .gold = std::string(parts["gold"])};
  if (const auto labels = parts.find("labels")) {
    column.question.wanted = Wanted::label;
    column.question.labels = parse_labels(read_small_text_file(write_file("labels", *labels)));
    column.question.prompt.fix("labels", list_labels(column.question.labels));
  }
  JobSpec spec{.columns = {column},
               .input = {.paths = {folder / "absent"}, .no_header = parts.find("no header").has_value()}};
  for (const char* name : {"in.csv", "in.tsv", "in.jsonl", "in"}) {
    if (const auto text = parts.find(name)) spec.input.paths = {write_file(name, *text)};
  }
  spec.output = folder / Dice(input).pick(std::array{"out.csv", "out.tsv", "out.jsonl"});
  if (!parts["delimiter"].empty()) spec.input.delimiter = parts["delimiter"].front();

  const JobSource source(spec, JobSource::Models::unknown);
  require(is_valid_utf8(source.task->writer()->header()), "the written header is UTF-8");
  Journal journal(File::scratch(folder));
  AnswerStore store(journal);
  int64_t line = 0;
  for (RowNumber row = 0; row < std::min<RowNumber>(source.rows.size(), 200); ++row) {
    require(source.input.line(row) >= std::max<int64_t>(line, 1), "line numbers rise");
    line = source.input.line(row);
    Trail trail{.store = &store};
    require(succeeds([&] { source.task->trace(row, trail); }), "a bad row fails alone");
    for (const Need& need : trail.needs) store.add(need.key, {.value = "a", .confidence = 1});
    RenderedRow rendered;
    require(succeeds([&] { rendered = source.task->render(row, trail = {.store = &store}); }),
            "every row can be written");
    check_written_row(source.input, source.input.read_row(row), rendered.output, *find_table_format(spec.output));
  }
}

std::vector<std::string> table_seeds() {
  const std::string prompt = part("prompt", "{{Say}} {text} of {labels}") + part("labels", "a\r\nb, c\n");
  const std::string csv =
      "id,Text,output\r\n1,\"a, \"\"b\"\"\r\nc\",=1+1\r\n\r\n2,é \"x,-5\r\n3,\"open,\r\n4,a,b,c\r\n";
  std::string utf16 = "\xFF\xFE";
  for (const char byte : std::string_view("id\ttext\n1\t\xE9\n")) utf16.append({byte, '\0'});
  return {
      prompt + part("in.csv", csv) + part("gold", "id"),
      prompt + part("in.csv", "\xEF\xBB\xBFReport;;\n\nid; text; id\n1; \"a;b\" ; 2\n;;\n"),
      prompt + part("in.tsv", "id\ttext\n1\t\"a\n2\tb\"\n3\t\"c\td\"\n"),
      prompt + part("in", "text\rone, two\r\"\"\rcaf\xE9\r"),
      prompt + part("in", "a|text\n1|2\n") + part("delimiter", "|"),
      prompt + part("in.jsonl", "{\"text\": \"a\\n\\u00e9\", \"n\": [1, {\"b\": null}]}\n\n{\"id\": 1e3}\n[1]\n{\"te"),
      part("prompt", "{text}") + part("labels", R"(["a", "b"])") + part("in", "[{\"text\": 1},\n {\"text\": \"b\"}]"),
      prompt + part("in", "{\n  \"text\": [\n    1\n  ]\n}\n{\n  \"text\": true\n}\n"),
      prompt + part("in", utf16),
      part("prompt", "{2}") + part("in.csv", "a;b\nc;d\n") + part("no header", ""),
      part("prompt", "{a.b.0}") + part("in.jsonl", R"({"a": {"b": [NaN]}})"),
      prompt + part("in", zstd_packed(csv)),
      prompt + part("in", gzip_packed(csv) + gzip_packed("5,a,b\n")),
  };
}

const Registration kTable({"table", run_table, table_seeds, {"table", "io", "job/tasks"}, 600});

}  // namespace
}  // namespace millrace::fuzz
