// Sends made-up micro-batches through a model's own units, so that the calls which are tried are
// those that a run makes, with the same types, strides, alignments and overlaps.
#include <algorithm>
#include <utility>

#include "model/parts/weight_term.hpp"
#include "parallel/engine/newton_schulz.hpp"
#include "parallel/engine/stages.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/self_test/batches.hpp"
#include "parallel/self_test/interception.hpp"
#include "parallel/self_test/update.hpp"

namespace lockstep::self_test {
namespace {

/// A unit's weights and sums, laid out as an engine's stores have them.
struct UnitTensors {
  std::vector<Matrix> weights;
  std::vector<Accumulator> gradients;

  UnitTensors(const Workload& work, int unit, Carver& memory)
      : weights(work.model.tensors.size()), gradients(work.model.tensors.size()) {
    const Model& model = work.model;
    for (const GroupId group : model.unit(unit).groups()) {
      const ShardMap map(model.tensors, model.groups[group], 1);
      const StorageType type(work.dtype);
      const Index bytes = type.bytes_of(map.elements());
      const Extent stored{Tier::device, memory.array<std::byte>(bytes), 0, bytes};
      const bool is_trained = work.trains() && !is_frozen(model, group);
      Fixed* sums = is_trained ? memory.array<Fixed>(map.elements()) : nullptr;
      for (const auto& [id, offset, elements] : map.entries()) {
        const TensorSpec& tensor = model.tensors[id];
        weights[id] =
            type.matrix(type.slice(stored, offset, elements), tensor.rows(), tensor.columns());
        auto* rejected = memory.array<std::int32_t>(1);
        if (sums != nullptr) gradients[id] = {sums + offset, term_limit(1), rejected};
      }
    }
  }
};

Routing made_up_routing(const Workload& work, const Placement& placement, Carver& indices,
                        Carver& values, Index tokens) {
  Routing routing{.shape = work.model.routing.value(), .is_rehearsed = true};
  routing.carve(indices, values, work.dtype, tokens,
                work.trains() && placement.recompute == Recompute::none);
  if (work.trains()) routing.carve_gradients(values, tokens);
  if (work.model.balance_weight > 0) routing.probability_slopes.resize(routing.shape.experts);
  return routing;
}

/// One of each shape.
std::vector<TensorSpec> orthogonalised_shapes(const Workload& work) {
  std::vector<TensorSpec> all;
  for (const TensorSpec& tensor : work.model.tensors) {
    const bool is_wanted =
        work.trains() && !tensor.frozen && work.optimization.value().uses_muon(tensor);
    if (is_wanted && std::ranges::count(all, tensor.shape, &TensorSpec::shape) == 0)
      all.push_back(tensor);
  }
  return all;
}

/// What one micro-batch needs in any one unit. An engine keeps at least as much on the device.
struct StageMemory {
  Carver tensors, saved, scratch, teachers_scratch;
  std::span<std::byte> held_terms;
  Matrix input, output, cache, states;
  Matrix shared, shared_gradient;
  Carver routed;
  Index route_bytes = 0;  ///< Of indices, which lie apart so that no trial overwrites them.
  float* losses = nullptr;

  StageMemory(Carver& memory, const Workload& work, const Placement& placement) {
    const Model& model = work.model;
    MemoryNeed most;
    Index tensor_bytes = 0;
    CacheNeed cached;
    Index planes = 1;
    for (int unit = 0; unit < model.unit_count(); ++unit) {
      const MemoryNeed need = model.unit(unit).memory_need(work.largest, work.arithmetic());
      most = {std::max(most.saved, need.saved), std::max(most.scratch, need.scratch)};
      Carver counter;
      [[maybe_unused]] const UnitTensors counted(work, unit, counter);
      tensor_bytes = std::max(tensor_bytes, counter.used());
    }
    for (const auto& layer : model.layers) {
      cached = {std::max(cached.columns, layer->cache_need().columns),
                std::max(cached.state_floats, layer->cache_need().state_floats)};
      planes = std::max(planes, layer->output_planes());
    }
    for (const TensorSpec& tensor : orthogonalised_shapes(work))
      most.scratch = std::max(most.scratch, NewtonSchulz::scratch_bytes(work.arithmetic(), tensor));
    const Index term_bytes = TermPasses(work).held_bytes(placement);
    losses = memory.array<float>(work.largest.tokens * model.objective->floats_per_target());
    if (model.objective->needs_teacher())
      teachers_scratch =
          memory.region(model.head->memory_need(work.largest, work.arithmetic()).scratch);
    tensors = memory.region(tensor_bytes);
    held_terms = {memory.array<std::byte>(term_bytes), static_cast<std::size_t>(term_bytes)};
    saved = memory.region(most.saved);
    scratch = memory.region(most.scratch);
    cache = memory.matrix(work.dtype, work.cache_tokens, cached.columns);
    states = memory.matrix(DType::fp32, work.cache_sequences, cached.state_floats);
    for (Matrix* each : {&shared, &shared_gradient})
      *each = memory.matrix(DType::fp32, work.largest.tokens, model.shared_columns);
    Carver indices;
    Carver values;
    if (model.routing) made_up_routing(work, placement, indices, values, work.largest.tokens);
    route_bytes = indices.used();
    routed = memory.region(values.used());
    output = memory.matrix(DType::fp32, planes * work.largest.tokens, model.hidden);
    input = memory.matrix(DType::fp32, planes * work.largest.tokens, model.hidden);
  }

  static Index bytes_for(const Workload& work, const Placement& placement) {
    Carver counter;
    [[maybe_unused]] const StageMemory counted(counter, work, placement);
    return counter.used();
  }
};

class Rehearsal {
 public:
  Rehearsal(const ExecSpace& space, const Kernels& tuned, const Workload& work,
            const Placement& placement)
      : work_(work),
        model_(work.model),
        placement_(placement),
        bytes_(StageMemory::bytes_for(work, placement)),
        buffer_(Buffer::on_device("self-test", bytes_)),
        staging_(Buffer::on_device("self-test", model_.staging_bytes(work.largest))),
        carver_(buffer_.data(), bytes_),
        memory_(carver_, work, placement),
        routes_(Buffer::on_device("self-test", memory_.route_bytes)),
        stages_(model_),
        examiner_(space, tuned,
                  {work.arithmetic().needs, std::bind_front(&Rehearsal::sums_from, this)},
                  {buffer_.data(), static_cast<std::size_t>(bytes_)}),
        interception_(examiner_),
        compute_{work.arithmetic(), space, interception_.kernels()} {}

  /// With `fills_wave`, it also adds as many terms at once as the placement will.
  void send(const MadeBatch& made, bool fills_wave) {
    const DeviceBatch batch =
        model_.stage(compute_, made.batch, {staging_.data(), model_.staging_bytes(work_.largest)});
    on_host_ = &made.batch;
    const TermPasses term_passes(work_);
    HeldTerms held_terms(memory_.held_terms.data(), std::ssize(memory_.held_terms));
    bool is_trained = false;
    Carver indices(routes_.data(), memory_.route_bytes);
    Carver values = memory_.routed;
    Routing routing = model_.routing
                          ? made_up_routing(work_, placement_, indices, values, batch.size.tokens)
                          : Routing{};
    for (int unit = 0; unit < model_.unit_count(); ++unit) {
      Carver room = memory_.tensors;
      const UnitTensors& tensors = tensors_.emplace(work_, unit, room);
      Pass pass{compute_,          batch,         tensors.weights,
                tensors.gradients, memory_.saved, memory_.scratch};
      pass.shared = memory_.shared.row_range(0, batch.size.tokens);
      pass.shared_gradient = memory_.shared_gradient.row_range(0, batch.size.tokens);
      pass.routing = &routing;
      forward(made.purpose, unit, pass);

      // The backward pass ends at the first unit that is trained.
      is_trained = is_trained || std::ranges::any_of(tensors.gradients, &Accumulator::sums);
      if (made.purpose != Purpose::train || !is_trained) continue;
      backward(unit, pass);
      const Index together = fills_wave ? term_passes.micro_batches(unit, placement_) : 1;
      if (together == 1) continue;
      pass.held_terms = &held_terms;
      held_terms.add_together(compute_, together, [&](Index /*lane*/) { backward(unit, pass); });
    }
  }

  void orthogonalise(const TensorSpec& tensor) const {
    Carver room = memory_.tensors;
    NewtonSchulz::run(compute_, room.matrix(DType::bf16, tensor.rows(), tensor.columns()),
                      memory_.scratch, 1);
  }

  const Findings& findings() const { return examiner_.findings(); }

 private:
  Matrix input_of(const Pass& pass, Index planes = 1) const {
    return memory_.input.row_range(0, planes * pass.batch.size.tokens);
  }
  Matrix output_of(const Pass& pass, Index planes = 1) const {
    return memory_.output.row_range(0, planes * pass.batch.size.tokens);
  }
  Index planes_before(int unit) const { return stages_.input_planes(stages_.of(unit)); }
  Index planes_after(int unit) const { return stages_.input_planes(stages_.of(unit) + 1); }
  /// The model's own head stands in for a teacher's.
  void at_head(const Pass& pass, const std::function<void(const HeadPass&)>& use) const {
    HeadPass teacher{*model_.head, pass, input_of(pass), memory_.losses, *on_host_};
    teacher.pass.scratch = memory_.teachers_scratch;
    use({*model_.head, pass, input_of(pass), memory_.losses, *on_host_, &teacher});
  }

  void forward(Purpose purpose, int unit, Pass pass) const {
    if (unit == std::ssize(model_.layers)) {
      if (purpose == Purpose::evaluate)
        at_head(pass, [&](const HeadPass& at) { model_.objective->score(at); });
      if (purpose == Purpose::generate) model_.head->logits(pass, input_of(pass));
      return;
    }
    const Layer& layer = *model_.layers[unit];
    if (purpose == Purpose::generate) {
      const CacheNeed need = layer.cache_need();
      pass.has_lone_rows = model_.generates_lone_rows(pass.batch);
      pass.cache = Matrix::dense(memory_.cache.data, work_.dtype, work_.cache_tokens, need.columns);
      pass.states =
          Matrix::dense(memory_.states.data, DType::fp32, work_.cache_sequences, need.state_floats);
    }
    const Matrix input = input_of(pass, planes_before(unit));
    layer.forward(pass, input, output_of(pass, planes_after(unit)));
    if (purpose == Purpose::train && placement_.recompute != Recompute::none)
      layer.forward(pass, input, {});
  }

  void backward(int unit, const Pass& pass) const {
    if (unit < std::ssize(model_.layers)) {
      return model_.layers[unit]->backward(
          pass, input_of(pass, planes_before(unit)),
          output_of(pass, std::max(planes_before(unit), planes_after(unit))));
    }
    // As a loss scale does, it lifts small probabilities into the range of fp16.
    constexpr float target_weight = 1000;
    at_head(pass, [&](const HeadPass& at) {
      model_.objective->back_propagate(at, target_weight, output_of(pass));
    });
  }

  Index sums_from(const Fixed* sum) const {
    const std::vector<Accumulator>& gradients = tensors_.value().gradients;
    for (std::size_t id = 0; id < gradients.size(); ++id) {
      const Fixed* first = gradients[id].sums;
      if (first == nullptr || sum < first) continue;
      const Index rest = model_.tensors[id].elements() - (sum - first);
      if (rest > 0) return rest;
    }
    throw std::logic_error("a kernel was given sums that are no tensor's");
  }

  const Workload& work_;
  const Model& model_;
  const Placement& placement_;
  Index bytes_;
  Buffer buffer_;
  Buffer staging_;
  Carver carver_;
  StageMemory memory_;
  Buffer routes_;
  Stages stages_;
  std::optional<UnitTensors> tensors_;
  const MicroBatch* on_host_ = nullptr;
  Examiner examiner_;
  Interception interception_;
  Compute compute_;
};

Findings rehearse(const ExecSpace& space, const Kernels& tuned, const Workload& work,
                  const Placement& placement, const Usage& usage) {
  Rehearsal rehearsal(space, tuned, work, placement);
  bool is_first = true;
  for (const MadeBatch& made : batches_for(work, usage)) {
    rehearsal.send(made, std::exchange(is_first, false));
  }
  for (const TensorSpec& tensor : orthogonalised_shapes(work)) rehearsal.orthogonalise(tensor);
  return rehearsal.findings();
}

}  // namespace

Findings test_kernels(const ExecSpace& space, const Kernels& tuned, const Workload& work,
                      const Placement& placement, const Usage& usage) {
  tuned.prepare(space);
  Findings findings = rehearse(space, tuned, work, placement, usage);
  const Compute compute{work.arithmetic(), space, tuned};
  if (work.trains()) compare_updates(compute, work, placement, findings);
  compare_decoding(compute, work.model, findings);
  for (const FrozenWork& frozen : work.frozen) {
    if (frozen.has_policys_shapes) continue;
    const Workload own = frozen.beside(work);
    const Usage own_usage{frozen.largest ? std::vector{*frozen.largest} : usage.largest_batches,
                          frozen.generates ? usage.generation : std::nullopt};
    const Findings more = test_kernels(space, tuned, own, placement, own_usage);
    findings.shapes += more.shapes;
    for (const auto& [kernel, share] : more.closest)
      findings.closest[kernel] = std::max(findings.closest[kernel], share);
  }
  return findings;
}

}  // namespace lockstep::self_test
