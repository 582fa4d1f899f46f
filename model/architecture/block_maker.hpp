#pragma once

#include <functional>
#include <map>

#include "model/architecture/tensor_maker.hpp"
#include "model/parts/self_attention.hpp"

namespace lockstep {

/// Adds blocks to a model, each as one unit or, with experts, as several.
class BlockMaker {
 public:
  BlockMaker(Model& model, const Architecture& architecture, const Slicing& slicing,
             TensorMaker& make)
      : model_(model), of_(architecture), slicing_(slicing), make_(make) {}

  void add(Index number);

 private:
  std::string module(const std::string& name) const { return name_ + "." + name; }
  std::vector<std::string> modules(std::vector<std::string> names) const;
  Norm norm(const std::string& name, Index columns) {
    return make_.norm(module(name), columns, block().norm);
  }
  const BlockSpec& block() const { return of_.blocks[number_]; }

  std::unique_ptr<Sublayer> sublayer(const AttentionSpec& spec);
  std::unique_ptr<Sublayer> sublayer(const DeltaNetSpec& spec);
  std::unique_ptr<Sublayer> sublayer(const MlpSpec& spec);
  std::unique_ptr<Sublayer> sublayer(const MixtureSpec& spec);
  std::optional<SharedKeys> shared_keys(const AttentionSpec& spec);
  Residual residual(const std::string& first_norm, const std::string& second_norm, double dropout,
                    const std::function<std::unique_ptr<Sublayer>()>& make_sublayer);
  Residual per_layer_residual();
  Branching branching(const MixtureSpec& spec);
  void add_experts(const MixtureSpec& spec);
  void add_block(BlockParts parts, std::string name);
  void add_unit(std::unique_ptr<Layer> layer, std::string name);

  Model& model_;
  const Architecture& of_;
  Slicing slicing_;
  TensorMaker& make_;
  Index number_ = 0;
  std::string name_;
  BlockOperations operations_;             ///< Of the unit that is being made.
  std::map<Index, SharedKeys> lent_keys_;  ///< By block.
};

}  // namespace lockstep
