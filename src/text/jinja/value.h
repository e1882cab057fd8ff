// The values of a template, which behave as Python's do. All but namespaces are immutable and cheap to copy.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/json_fwd.h"
#include "text/jinja/steps.h"
#include "text/marked_text.h"

namespace millrace::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20;
inline constexpr size_t kMaxTextBytes = size_t{64} << 20;
inline constexpr size_t kMaxListSize = size_t{1} << 20;
inline constexpr int kMaxDepth = 160;  // Of values, of syntax and of macro calls.

class Value;
struct Node;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;

struct Undefined {
  const std::string* name = nullptr;  // For messages.
};
struct None {};

struct Loop {
  std::shared_ptr<const List> items;
  size_t index = 0;
};

struct Macro {
  const Node* definition = nullptr;
  size_t scope = 0;
};

// Its members belong to the rendering, so that one which holds itself is still freed.
struct Namespace {
  Dict* members = nullptr;
};

class Value {
 public:
  Value() = default;
  explicit Value(Undefined value) : data_(value) {}
  explicit Value(None value) : data_(value) {}
  explicit Value(bool value) : data_(value) {}
  explicit Value(int64_t value) : data_(value) {}
  explicit Value(double value) : data_(value) {}
  explicit Value(Loop value) : data_(std::move(value)) {}
  explicit Value(Macro value) : data_(value) {}
  explicit Value(Namespace value) : data_(value) {}
  explicit Value(MarkedText text);
  explicit Value(List items, bool is_tuple = false);
  explicit Value(Dict members);
  explicit Value(const char* text) = delete;  // It would become a bool.

  // Out of line: inlined, a variant's copying is most of the interpreter's code.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  static Value of_text(std::string text, bool from_user = false);
  static Value of_size(size_t size) { return Value(static_cast<int64_t>(size)); }
  static Value from_json(const Json& json, bool from_user);

  // Each is null for a value of another type.
  template <typename T>
  const T* get() const {
    return std::get_if<T>(&data_);
  }
  const MarkedText* text() const { return shared<MarkedText>(); }
  const List* list() const { return shared<List>(); }
  const Dict* dict() const { return shared<Dict>(); }

  bool is_defined() const { return get<Undefined>() == nullptr; }
  bool is_absent() const { return !is_defined() || get<None>() != nullptr; }
  bool is_tuple() const { return is_tuple_; }
  bool is_true() const;
  std::optional<int64_t> integer() const;  // Booleans too.
  std::optional<double> number() const;

  // These throw for a value of another type. `as_text` and `items` pay for going through their result once.
  const MarkedText& as_text() const;
  int64_t as_integer() const;

  // What a loop goes through: elements, keys or characters.
  std::shared_ptr<const List> items() const;
  size_t length() const;

  // Throws "WHAT a list", or for an undefined value that it is undefined.
  [[noreturn]] void refuse(std::string_view what) const;

 private:
  template <typename T>
  const T* shared() const {
    const auto* pointer = get<std::shared_ptr<const T>>();
    return pointer == nullptr ? nullptr : pointer->get();
  }
  void nest(const Value& child);

  std::variant<Undefined, None, bool, int64_t, double, Loop, Macro, Namespace, std::shared_ptr<const MarkedText>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>>
      data_;
  int depth_ = 0;
  bool is_tuple_ = false;
};

bool equal(const Value& a, const Value& b);
bool less(const Value& a, const Value& b);

const Value* find_member(const Dict& members, std::string_view key);
const Value* find_member(const Dict& members, const Value& key);
void set_member(Dict& members, Value key, Value value);

// The memory that a text takes: one that changes hands at every byte is mostly marks.
size_t footprint(const MarkedText& text);

// Throws if a text or a list of this size is past its limit.
void check_text_size(size_t size);
void check_list_size(size_t size);

}  // namespace millrace::jinja
