#include "io/weights/pickle.hpp"

#include <fmt/core.h>

#include <unordered_map>

#include "io/weights/stored_tensor.hpp"
#include "model/core/errors.hpp"

namespace lockstep {
namespace {

/// The stack machine of Python's `pickletools`, less every instruction that runs code.
class PickleMachine {
 public:
  using Value = Pickle::Value;
  using Kind = Value::Kind;

  PickleMachine(FileCursor& cursor, const std::function<bool(const std::string&)>& is_known,
                std::deque<Value>& values)
      : cursor_(cursor), is_known_(is_known), values_(values) {}

  const Value* run() {
    constexpr Index most_instructions = 2'000'000;
    const Index start = cursor_.position();
    for (Index count = 0; count < most_instructions; ++count) {
      if (cursor_.position() - start > longest_weights_header) break;
      const auto code = static_cast<unsigned char>(cursor_.number(1));
      if (code == '.') return pop();
      if (!read_constant(code) && !read_container(code)) read_instruction(code);
    }
    throw InputError("the pickle is over 16 MiB or 2 million instructions long");
  }

 private:
  [[noreturn]] void refuse(const std::string& problem) const {
    throw InputError(
        fmt::format("the pickle is damaged at byte {}: {}", cursor_.position(), problem));
  }

  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }

  Value* top() {
    if (stack_.size() <= (marks_.empty() ? 0 : marks_.back())) refuse("a value is missing");
    return stack_.back();
  }

  Value* pop() {
    Value* value = top();
    stack_.pop_back();
    return value;
  }

  std::vector<const Value*> pop(std::size_t count) {
    std::vector<const Value*> items(count);
    while (count > 0) items[--count] = pop();
    return items;
  }

  std::vector<const Value*> pop_to_mark() {
    if (marks_.empty()) refuse("a mark is missing");
    std::vector<const Value*> items = pop(stack_.size() - marks_.back());
    marks_.pop_back();
    return items;
  }

  /// Copies are short, so that a value used many times cannot multiply the memory taken.
  const std::vector<const Value*>& few_items(const Value& tuple) const {
    if (tuple.kind != Kind::sequence || tuple.items.size() > 8) refuse("expected a short tuple");
    return tuple.items;
  }

  void extend(Kind kind, const std::vector<const Value*>& items) {
    Value& container = *top();
    if (container.kind != kind || (kind == Kind::dictionary && items.size() % 2 != 0)) {
      refuse("these items do not fit their container");
    }
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  Index number(int width) { return static_cast<Index>(cursor_.number(width)); }
  std::string counted_text(int width) { return std::string(cursor_.bytes(number(width))); }

  std::string line() {
    std::string text;
    while (!text.ends_with('\n')) {
      if (text.size() > 256) refuse("a name is too long");
      text += cursor_.bytes(1);
    }
    return text.substr(0, text.size() - 1);
  }

  void push_long() {
    const auto width = static_cast<int>(number(1));
    if (width > 8) return push({Kind::other, 0, std::string(cursor_.bytes(width))});
    const int unused_bits = (64 - 8 * width) % 64;
    push({Kind::integer, static_cast<Index>(cursor_.number(width) << unused_bits) >> unused_bits});
  }

  void push_global(const std::string& module, const std::string& name) {
    const std::string path = module + "." + name;
    if (!is_known_(path)) {
      throw InputError(fmt::format(
          "the pickle refers to {:.200}, but only a dictionary of plain tensors is read", path));
    }
    push({Kind::global, 0, path});
  }

  void push_call() {
    const std::vector<const Value*>& arguments = few_items(*pop());
    const Value& function = *pop();
    if (function.kind != Kind::global) refuse("expected a function");
    if (function.text != "collections.OrderedDict") {
      return push({Kind::call, 0, function.text, arguments});
    }
    if (!arguments.empty()) refuse("an OrderedDict with arguments is not supported");
    push({Kind::dictionary});
  }

  bool read_constant(unsigned char code) {
    switch (code) {
      case 'N': push({}); break;
      case 'G': push({Kind::other, 0, std::string(cursor_.bytes(8))}); break;  // A float.
      case 0x88: push({Kind::integer, 1}); break;
      case 0x89: push({Kind::integer, 0}); break;
      case 'K': push({Kind::integer, number(1)}); break;
      case 'M': push({Kind::integer, number(2)}); break;
      case 'J': push({Kind::integer, static_cast<std::int32_t>(number(4))}); break;
      case 0x8a: push_long(); break;
      case 'U':
      case 0x8c: push({Kind::string, 0, counted_text(1)}); break;
      case 'T':
      case 'X': push({Kind::string, 0, counted_text(4)}); break;
      default: return false;
    }
    return true;
  }

  bool read_container(unsigned char code) {
    switch (code) {
      case '(': marks_.push_back(stack_.size()); break;
      case ')':
      case ']': push({Kind::sequence}); break;
      case '}': push({Kind::dictionary}); break;
      case 't': push({Kind::sequence, 0, "", pop_to_mark()}); break;
      case 0x85:
      case 0x86:
      case 0x87: push({Kind::sequence, 0, "", pop(code - 0x84)}); break;  // Tuples of 1 to 3.
      case 'a': extend(Kind::sequence, pop(1)); break;
      case 'e': extend(Kind::sequence, pop_to_mark()); break;
      case 's': extend(Kind::dictionary, pop(2)); break;
      case 'u': extend(Kind::dictionary, pop_to_mark()); break;
      default: return false;
    }
    return true;
  }

  void read_instruction(unsigned char code) {
    switch (code) {
      case 0x80: return cursor_.skip(1);  // The protocol's version.
      case 0x95: return cursor_.skip(8);  // The length of a frame.
      case 'q':
      case 'r': memo_[number(code == 'q' ? 1 : 4)] = top(); return;
      case 0x94: memo_.emplace(std::ssize(memo_), top()); return;
      case 'h':
      case 'j': {
        const auto found = memo_.find(number(code == 'h' ? 1 : 4));
        if (found == memo_.end()) refuse("it uses a value that it has not stored");
        return stack_.push_back(found->second);
      }
      case 'c': {
        const std::string module = line();
        return push_global(module, line());
      }
      case 0x93: {
        const std::vector<const Value*> names = pop(2);
        return push_global(names[0]->text, names[1]->text);
      }
      case 'R': return push_call();
      case 'Q': return push({Kind::reference, 0, "", few_items(*pop())});
      case 'b':  // The attributes of a state dict: the versions of its modules.
        pop();
        if (top()->kind != Kind::dictionary) refuse("only a dictionary may have attributes");
        return;
      default:
        throw InputError(fmt::format("the pickle instruction 0x{:02x} at byte {} is not supported",
                                     code, cursor_.position() - 1));
    }
  }

  FileCursor& cursor_;
  const std::function<bool(const std::string&)>& is_known_;
  std::deque<Value>& values_;
  std::vector<Value*> stack_;
  std::vector<std::size_t> marks_;
  std::unordered_map<Index, Value*> memo_;
};

}  // namespace

Pickle::Pickle(FileCursor& cursor, const std::function<bool(const std::string&)>& is_known)
    : root_(PickleMachine(cursor, is_known, values_).run()) {}

}  // namespace lockstep
