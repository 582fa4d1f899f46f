#include <fmt/core.h>

#include <algorithm>

#include "io/weights/pickle.hpp"
#include "io/weights/stored_tensor.hpp"
#include "io/weights/zip.hpp"
#include "model/core/errors.hpp"

namespace lockstep::torch {
namespace {

using Value = Pickle::Value;
using Kind = Value::Kind;

struct ElementType {
  const char* name;
  Index bytes;
};

const std::map<std::string, ElementType>& storage_types() {
  static const std::map<std::string, ElementType> types{
      {"torch.FloatStorage", {"F32", 4}},     {"torch.HalfStorage", {"F16", 2}},
      {"torch.BFloat16Storage", {"BF16", 2}}, {"torch.DoubleStorage", {"F64", 8}},
      {"torch.LongStorage", {"I64", 8}},      {"torch.IntStorage", {"I32", 4}},
      {"torch.ShortStorage", {"I16", 2}},     {"torch.CharStorage", {"I8", 1}},
      {"torch.ByteStorage", {"U8", 1}},       {"torch.BoolStorage", {"BOOL", 1}}};
  return types;
}

constexpr std::string_view tensor_maker = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view parameter_maker = "torch._utils._rebuild_parameter";

bool is_known(const std::string& global) {
  return global == "collections.OrderedDict" || global == tensor_maker ||
         global == parameter_maker || storage_types().contains(global);
}

const Value& field(const Value& owner, std::size_t index, Kind kind) {
  if (index >= owner.items.size() || owner.items[index]->kind != kind) {
    throw InputError("expected what torch.save writes of a plain tensor, found something else");
  }
  return *owner.items[index];
}

std::vector<Index> sizes_in(const Value& tuple) {
  if (tuple.items.size() > 16) throw InputError("it has over 16 dimensions");
  std::vector<Index> sizes;
  for (std::size_t at = 0; at < tuple.items.size(); ++at) {
    sizes.push_back(field(tuple, at, Kind::integer).number);
  }
  return sizes;
}

/// `a * b + c`, of counts.
Index multiply_add(Index a, Index b, Index c = 0) {
  Index result = 0;
  if (std::min({a, b, c}) < 0 || __builtin_mul_overflow(a, b, &result) ||
      __builtin_add_overflow(result, c, &result)) {
    throw InputError("its sizes are impossible");
  }
  return result;
}

/// A tensor whose `offset` still counts from the start of its storage.
struct View {
  StoredTensor tensor;
  std::string storage;
  Index element_bytes;
  Index bytes_needed;
};

const std::string& short_text(const Value& value) {
  if (value.text.size() > 1024) throw InputError("a name is over 1024 bytes long");
  return value.text;
}

View view_of(const Value& value) {
  const Value& call = value.text == parameter_maker ? field(value, 0, Kind::call) : value;
  if (call.kind != Kind::call || call.text != tensor_maker) {
    throw InputError("expected a tensor; save the model's state_dict() and nothing else");
  }
  // A seventh argument asks for the values to be negated or conjugated.
  if (call.items.size() > 6 && !call.items[6]->items.empty()) {
    throw InputError("a tensor with pending operations is not supported");
  }
  const Value& storage = field(call, 0, Kind::reference);
  const auto type = storage_types().find(field(storage, 1, Kind::global).text);
  if (type == storage_types().end()) throw InputError("its storage has no element type");
  if (storage.items.size() > 5 && storage.items[5]->kind != Kind::other) {
    throw InputError("a view of a storage, as PyTorch 0.3 wrote them, is not supported");
  }
  const Index width = type->second.bytes;
  StoredTensor tensor{type->second.name, sizes_in(field(call, 2, Kind::sequence))};
  tensor.strides = sizes_in(field(call, 3, Kind::sequence));
  if (tensor.strides.size() != tensor.shape.size()) throw InputError("its sizes are impossible");

  Index last = field(call, 1, Kind::integer).number;
  tensor.offset = multiply_add(last, width);
  Index elements = 1;
  bool is_in_order = true;
  for (std::size_t axis = tensor.shape.size(); axis-- > 0;) {
    const Index size = tensor.shape[axis];
    is_in_order = is_in_order && (size == 1 || tensor.strides[axis] == elements);
    elements = multiply_add(elements, size);
    last = multiply_add(std::max<Index>(size - 1, 0), tensor.strides[axis], last);
  }
  tensor.bytes = multiply_add(elements, width);
  if (is_in_order) tensor.strides.clear();
  if (elements == 0) tensor.offset = 0;
  return {tensor, short_text(field(storage, 2, Kind::string)), width,
          elements > 0 ? multiply_add(last, width, width) : 0};
}

using Views = std::map<std::string, View>;

Views read_views(FileCursor& cursor) {
  const Pickle pickle(cursor, is_known);
  const Value& root = pickle.root();
  if (root.kind != Kind::dictionary) throw InputError("expected a dictionary of tensors");
  Views views;
  for (std::size_t at = 0; at < root.items.size(); at += 2) {
    const std::string& name = short_text(field(root, at, Kind::string));
    views.insert_or_assign(
        name, in_context("entry " + name, [&] { return view_of(*root.items[at + 1]); }));
  }
  return views;
}

StoredTensors placed(const Views& views, const ByteRanges& storages, const std::string& folder) {
  StoredTensors tensors;
  for (const auto& [name, view] : views) {
    const auto found = storages.find(folder + view.storage);
    if (found == storages.end()) throw InputError("the storage of tensor " + name + " is missing");
    const ByteRange& storage = found->second;
    if (view.bytes_needed > storage.size) {
      throw InputError(fmt::format("tensor {} needs {} bytes of its storage, found {}", name,
                                   view.bytes_needed, storage.size));
    }
    tensors.emplace(name, view.tensor).first->second.offset += storage.begin;
  }
  return tensors;
}

StoredTensors read_archive(const File& file) {
  const ByteRanges members = zip_members(file);
  if (members.contains("byteorder")) {
    const ByteRange order = members.at("byteorder");
    if (FileCursor(file, order.begin, file.size()).bytes(order.size) != "little") {
      throw InputError("big-endian weights are not supported");
    }
  }
  if (!members.contains("data.pkl")) {
    throw InputError("the archive has no data.pkl, so torch.save did not write it");
  }
  const ByteRange pickle = members.at("data.pkl");
  FileCursor cursor(file, pickle.begin, pickle.begin + pickle.size);
  return placed(read_views(cursor), members, "data/");
}

/// Five pickles (a mark, a version, the platform, the tensors, the order of their storages), then
/// each storage after its count of elements. These are little-endian on every platform.
StoredTensors read_stream(const File& file) {
  FileCursor cursor(file, 0, file.size());
  if (Pickle(cursor, is_known).root().text != "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19") {
    throw InputError("expected weights from torch.save, found another pickle");
  }
  for (int skipped = 0; skipped < 2; ++skipped) Pickle(cursor, is_known).root();
  const Views views = read_views(cursor);
  std::map<std::string, Index> element_bytes;
  for (const auto& [name, view] : views) element_bytes[view.storage] = view.element_bytes;

  const Pickle order(cursor, is_known);
  ByteRanges storages;
  for (const Value* key : order.root().items) {
    const auto width = element_bytes.find(key->text);
    if (width == element_bytes.end()) throw InputError("a storage belongs to no tensor");
    const Index bytes = multiply_add(static_cast<Index>(cursor.number(8)), width->second);
    storages[key->text] = {cursor.position(), bytes};
    cursor.skip(bytes);
  }
  return placed(views, storages, "");
}

}  // namespace
}  // namespace lockstep::torch

namespace lockstep {

StoredTensors read_torch_header(const File& file) {
  const std::string start(FileCursor(file, 0, 2).bytes(2));
  if (start == "PK") return torch::read_archive(file);
  if (start.front() == '\x80') return torch::read_stream(file);
  throw InputError("expected weights from torch.save, found neither a ZIP archive nor a pickle");
}

}  // namespace lockstep
