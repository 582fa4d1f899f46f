#pragma once

#include <memory>
#include <utility>

#include "model/parts/norm.hpp"
#include "model/parts/router.hpp"
#include "model/parts/sublayer.hpp"

namespace lockstep {

/// sigmoid(gate(x)) network(x), which every token gets.
struct SharedExpert {
  std::unique_ptr<Sublayer> network;
  Linear gate;
};

/// A block's own part of a mixture of experts. The slices of experts after the block add their
/// outputs to the residual stream, and their backward passes come before this one.
class ExpertMixture : public Sublayer {
 public:
  ExpertMixture(const Router& router, SharedExpert shared)
      : router_(router), shared_(std::move(shared)) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  bool routes() const override { return true; }
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  Router router_;
  SharedExpert shared_;  ///< It may have no network.
};

/// norm(network(x)) + norm(experts), where the experts' sum is the pass's `branch`.
class BesideExperts : public Sublayer {
 public:
  BesideExperts(std::unique_ptr<Sublayer> network, const Norm& of_network, const Norm& of_experts)
      : network_(std::move(network)), of_network_(of_network), of_experts_(of_experts) {}

  MemoryNeed memory_need(BatchSize size, Arithmetic arithmetic) const override;
  bool is_cheap_to_repeat() const override { return true; }
  void forward(Pass pass, const Matrix& x, const Matrix& addend, const Matrix& y) const override;
  void backward(Pass pass, const Matrix& x, const Matrix& dy, const Matrix& dx) const override;

 private:
  std::unique_ptr<Sublayer> network_;
  Norm of_network_, of_experts_;
};

}  // namespace lockstep
