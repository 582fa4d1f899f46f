#pragma once

#include <functional>
#include "model/architecture/architecture.hpp"
#include "model/architecture/lora_targets.hpp"
#include "model/parts/expert.hpp"

namespace lockstep {

/// Adds the tensors of parts to a model. With LoRA it freezes them, and gives the targeted layers
/// their adapters in a group of their own. `module` is a whole name, such as `model.norm`.
class TensorMaker {
 public:
  TensorMaker(Model& model, const Architecture& architecture, const ModelChoices& choices)
      : model_(model), architecture_(architecture), choices_(choices), targets_(choices.lora) {}

  Initializer usual_values() const { return {0, static_cast<float>(architecture_.deviation)}; }
  TensorId parameter(const std::string& name, std::vector<Index> shape, Initializer initializer);
  /// One number, which is stored with the weights and never changes.
  TensorId constant(const std::string& name);

  TensorId table(const std::string& module, Index rows, Index columns, Token zero_row = -1);
  Norm norm(const std::string& module, Index columns, const NormSpec& spec);
  Linear linear(const std::string& module, Index outputs, Index inputs, bool has_bias,
                double deviation_factor = 1);
  /// Their weights follow each other, which lets the kernels join their products.
  Projections projections(const std::vector<std::string>& modules,
                          const std::vector<Index>& outputs, Index inputs, bool has_bias,
                          double deviation_factor = 1);
  /// It gets an adapter only if it is named.
  Linear router(const std::string& module, Index experts, bool has_bias);
  /// For each number, makes that part of the stacked tensors of a block's experts.
  using ExpertMaker = std::function<Expert(Index)>;
  ExpertMaker experts(const std::string& module, const MixtureSpec& spec);
  /// The embedding or the head's weights. LoRA trains them only if they are `held` whole.
  TensorId token_table(const std::string& module, Index columns, const HeldTable& held,
                       Token zero_row = -1);
  /// Those that LoRA trains of such a table, if there are any.
  std::optional<TokenRows> token_rows(TensorId table, const HeldTable& held);
  /// LoRA trains it whole.
  Linear classifier(const std::string& module, Index outputs, Index inputs, bool has_bias);
  /// The same, for a square layer that the model's files lack.
  Linear new_pooler(const std::string& module, Index width);
  DropoutSite dropout(double rate);

  /// The groups of the tensors made since the last call.
  std::vector<GroupId> close_groups();
  double product_operations(const std::vector<GroupId>& groups) const;

  /// Refuses a LoRA target that has matched nothing.
  void finish();

 private:
  bool freezes() const { return choices_.lora.rank > 0; }
  TensorSpec describe(const std::string& name, std::vector<Index> shape,
                      Initializer initializer) const;
  TensorId add(TensorSpec tensor);
  Linear trained_whole(const std::string& module, Index outputs, Index inputs, bool has_bias,
                       bool may_be_new);
  /// The names of its factors end with `suffix`.
  Adapter adapt(const std::string& module, const Linear& layer, Index rank_factor = 1,
                const std::string& suffix = "");
  DropoutSite site(double rate, std::uint32_t& counter);

  Model& model_;
  const Architecture& architecture_;
  const ModelChoices& choices_;
  GroupId frozen_group_ = -1;
  GroupId trained_group_ = -1;
  LoraTargets targets_;
  std::uint32_t next_site_ = 0;
  std::uint32_t next_adapter_site_ = 1U << 30;
};

}  // namespace lockstep
