#include "parallel/engine/moment_storage.hpp"

#include "parallel/engine/update_rule.hpp"

namespace lockstep {

MomentType MomentStorage::type_of(const TensorSpec& tensor) const {
  const bool is_spared = type == MomentType::int8 && tensor.elements() < fewest_coded_elements;
  return is_spared ? MomentType::fp32 : type;
}

States MomentStorage::states_of(std::initializer_list<std::string> moments,
                                const TensorSpec& tensor) const {
  const MomentType own = type_of(tensor);
  States states;
  for (const std::string& name : moments) {
    if (own == MomentType::int8) {
      states.push_back({name + "_codes", StateType::codes});
      states.push_back({name + "_scales", StateType::scales});
    } else {
      states.push_back({name, own == MomentType::bf16 ? StateType::bf16 : StateType::fp32});
    }
  }
  return states;
}

Moment MomentStorage::moment(int number, const UpdateSlice& slice, Index update) const {
  const MomentType own = type_of(slice.tensor);
  const std::size_t state = own == MomentType::int8 ? 2 * number : number;
  Moment moment{
      .values = slice.states[state], .type = own, .is_signed = number == 0, .first = slice.first};
  if (own == MomentType::int8) moment.scales = reinterpret_cast<float*>(slice.states[state + 1]);
  if (own == MomentType::bf16) {
    moment.draws = RandomStream(seed)
                       .branch(for_rounding)
                       .branch(slice.tensor.key())
                       .branch(number)
                       .branch(update);
  }
  return moment;
}

}  // namespace lockstep
