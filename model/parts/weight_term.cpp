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

void add_weight_product(const Pass& pass, Carver scratch, const Matrix& left, const Matrix& right,
                        std::vector<Terms::Tensor> tensors) {
  // A product for each of several narrow tensors would leave most of a GPU idle.
  constexpr Index fewest_rows_apart = 512;
  const auto rows_of = [&](const Terms::Tensor& tensor) { return tensor.elements / right.columns; };
  const auto can_be_apart = [&](const Terms::Tensor& tensor) {
    return tensors.size() == 1 ||
           (rows_of(tensor) >= fewest_rows_apart && rows_of(tensor) % 8 == 0);
  };
  const bool is_fused = pass.fuses_weight_term(left.rows) && pass.can_fuse({left, right}) &&
                        std::ranges::all_of(tensors, can_be_apart);
  if (pass.needs.stages_weight_terms && !is_fused) {
    const WeightTerm term(pass, scratch, left.columns, right.columns);
    pass.kernels.matmul(pass.space, transposed(left), plain(right), {}, term.matrix());
    return term.add_to(std::move(tensors));
  }
  Index first = 0;
  for (const Terms::Tensor& tensor : tensors) {
    pass.kernels.add_weight_gradient(pass.space, left.column_range(first, rows_of(tensor)), right,
                                     tensor.accumulator);
    first += rows_of(tensor);
  }
}

}  // namespace lockstep
