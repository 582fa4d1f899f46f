#include "model/model.hpp"
#include <algorithm>
#include <utility>

namespace lockstep {

const Unit& Model::unit(int number) const {
  if (number < std::ssize(layers)) return *layers[number];
  return *head;
}

void Model::split_groups(
    const std::function<bool(const TensorSpec&, const TensorSpec&)>& are_alike) {
  std::vector<std::vector<GroupId>> parts_by_group;
  for (std::vector<TensorId>& rest : std::exchange(groups, {})) {
    std::vector<GroupId>& parts = parts_by_group.emplace_back();
    while (!rest.empty()) {
      const TensorSpec& first = tensors[rest.front()];
      const auto others = std::stable_partition(
          rest.begin(), rest.end(), [&](TensorId id) { return are_alike(first, tensors[id]); });
      parts.push_back(static_cast<GroupId>(groups.size()));
      groups.emplace_back(rest.begin(), others);
      rest.erase(rest.begin(), others);
    }
  }
  const auto renumber = [&](Unit& user) {
    std::vector<GroupId> parts;
    for (const GroupId whole : user.groups())
      std::ranges::copy(parts_by_group[whole], std::back_inserter(parts));
    user.set_groups(std::move(parts));
  };
  for (const auto& layer : layers) renumber(*layer);
  renumber(*head);
}

void Model::freeze(bool borrows) {
  std::vector<GroupId> new_ids;
  for (std::vector<TensorId>& group : std::exchange(groups, {})) {
    const bool leaves = borrows && tensors[group.front()].frozen;
    new_ids.push_back(leaves ? -1 : static_cast<GroupId>(groups.size()));
    if (!leaves) groups.push_back(std::move(group));
  }
  for (TensorSpec& tensor : tensors) tensor.was_trained = !std::exchange(tensor.frozen, true);
  const auto renumber = [&](Unit& user) {
    std::vector<GroupId> kept;
    for (const GroupId id : user.groups()) {
      if (new_ids[id] >= 0) kept.push_back(new_ids[id]);
    }
    user.set_groups(std::move(kept));
  };
  for (const auto& layer : layers) renumber(*layer);
  renumber(*head);
}

Index Model::parameter_count() const {
  Index count = 0;
  for (const TensorSpec& tensor : tensors) count += tensor.elements();
  return count;
}

bool Model::restarts_at(Index row_length) const {
  return std::ranges::any_of(rotaries,
                             [&](const Rotary& rotary) { return rotary.restarts_at(row_length); });
}

bool Model::is_token_table(const TensorSpec& tensor) const {
  const auto is = [&](TensorId table) { return table >= 0 && tensors[table].name == tensor.name; };
  return is(embedding_table) || is(head_table);
}

SharedPrefixes Model::shared_prefixes(const MicroBatch& batch) const {
  const bool shares =
      shares_prefixes && batch.cache_starts.empty() && !(has_dropout && batch.dropout_key);
  return SharedPrefixes::of(batch, [&](Index length, Index other) {
    return shares && std::ranges::all_of(rotaries, [&](const Rotary& rotary) {
             return rotary.frequencies(length) == rotary.frequencies(other) &&
                    rotary.amplitude(length) == rotary.amplitude(other);
           });
  });
}

double Model::operations_of(const MicroBatch& batch) const {
  const Index repeated = shares_prefixes ? shared_prefixes(batch).repeated_tokens() : 0;
  return operations.of(batch) - operations.per_token() * static_cast<double>(repeated);
}

}  // namespace lockstep
