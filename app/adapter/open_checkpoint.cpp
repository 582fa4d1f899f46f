#include "app/adapter/open_checkpoint.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdlib>
#include <cstring>

#include "app/adapter/adapter_weights.hpp"

namespace lockstep {
namespace {

Path make_temporary_folder() {
  const char* named = std::getenv("TMPDIR");
  std::string name =
      Path(named != nullptr && *named != 0 ? named : "/tmp") / "lockstep-checkpoint-XXXXXX";
  if (mkdtemp(name.data()) != nullptr) return name;
  throw Error(fmt::format("cannot create {} for the checkpoint's tokenizer: {}; TMPDIR says where",
                          name, std::strerror(errno)));
}

}  // namespace

OpenCheckpoint::OpenCheckpoint(const Path& checkpoint) : reader_(checkpoint) {
  reader_.open_all_shards();
  for (Index number = 0; const TensorSpec& tensor : reader_.manifest().tensors)
    numbers_[as_in_adapter(tensor).name] = number++;
  files_ = make_temporary_folder();
}

bool OpenCheckpoint::lies_in(const Path& folder) {
  std::error_code unreadable;
  const auto has = [&](const char* name) { return exists(folder / name, unreadable); };
  return has("shard-00000.h5") ||
         (has(manifest_name) && !has("config.json") && !has("adapter_config.json"));
}

void OpenCheckpoint::remove_files() const {
  std::error_code ignored;
  remove_all(files_, ignored);
}

Index OpenCheckpoint::number_of(const TensorSpec& tensor) const {
  const auto found = numbers_.find(as_in_adapter(tensor).name);
  return found == numbers_.end() ? -1 : found->second;
}

std::map<std::string, std::vector<Index>> OpenCheckpoint::adapter_shapes() const {
  std::map<std::string, std::vector<Index>> shapes;
  std::map<std::string, Index> members;
  for (const auto& [name, number] : numbers_) {
    const StoredPart part =
        stored_parts(name, reader_.manifest().tensors[number].shape, {}).front();
    shapes[part.name] = part.stored_shape(++members[part.name]);
  }
  return shapes;
}

void OpenCheckpoint::check(const std::vector<TensorSpec>& expected,
                           const std::vector<std::string>& ignored_patterns) const {
  const auto refuse = [&](const std::string& problem) {
    return InputError(fmt::format("{} is of another model or task: {}", path().string(), problem));
  };
  const std::vector<TensorSpec>& stored = reader_.manifest().tensors;
  std::vector<bool> is_expected(stored.size());
  for (const TensorSpec& tensor : expected) {
    const Index number = number_of(tensor);
    if (number < 0 && tensor.may_be_new) continue;
    if (number < 0) throw refuse("it has no tensor " + tensor.name);
    if (stored[number].shape != tensor.shape) {
      throw refuse(fmt::format("tensor {}: expected the shape [{}], found [{}]", tensor.name,
                               fmt::join(tensor.shape, ", "),
                               fmt::join(stored[number].shape, ", ")));
    }
    is_expected[number] = true;
  }
  for (std::size_t number = 0; number < stored.size(); ++number) {
    if (!is_expected[number] && !matches_any(ignored_patterns, stored[number].name))
      throw refuse("it also has the tensor " + stored[number].name);
  }
}

void OpenCheckpoint::read(const TensorSpec& tensor, Index first, std::span<float> values) const {
  const Index before = first % block_size;
  if (before == 0)
    return reader_.read(master_state, number_of(tensor), first, std::as_writable_bytes(values));
  std::vector<float> from_block(before + values.size());
  read(tensor, first - before, from_block);
  std::ranges::copy(std::span(from_block).subspan(before), values.begin());
}

}  // namespace lockstep
