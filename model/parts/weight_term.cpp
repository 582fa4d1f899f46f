#include "model/parts/weight_term.hpp"

#include <algorithm>
#include <utility>

namespace lockstep {

Index HeldTerms::bytes_of(Index elements) {
  Carver counter;
  counter.array<float>(elements);
  return counter.used();
}

void* HeldTerms::take_room(Index elements) {
  const Index end = used_ + bytes_of(elements);
  if (!expects_more_ || end > bytes_) return nullptr;
  return memory_ + std::exchange(used_, end);
}

void HeldTerms::hand_over(Terms& terms) {
  const auto sums_of = [](const Terms::Tensor& tensor) { return tensor.accumulator.sums; };
  const auto found = std::ranges::find_if(waiting_, [&](const Terms& other) {
    return std::ranges::equal(other.tensors, terms.tensors, {}, sums_of, sums_of);
  });
  if (found == waiting_.end()) return;
  terms.values.insert(terms.values.end(), found->values.begin(), found->values.end());
  waiting_.erase(found);
}

WeightTerm::WeightTerm(const Pass& pass, Carver& scratch, Index rows, Index columns)
    : pass_(pass), matrix_(scratch.matrix(DType::fp32, rows, columns)) {
  void* room = pass.held_terms == nullptr ? nullptr : pass.held_terms->take_room(rows * columns);
  waits_ = room != nullptr;
  if (waits_) matrix_.data = room;
}

void WeightTerm::add_to(std::vector<Terms::Tensor> tensors) const {
  Terms terms{{matrix_.floats()}, std::move(tensors)};
  if (pass_.held_terms != nullptr) {
    pass_.held_terms->hand_over(terms);
    if (waits_) return pass_.held_terms->waiting_.push_back(std::move(terms));
  }
  pass_.kernels.add_terms(pass_.space, terms);
}

}  // namespace lockstep
