// Sends made-up micro-batches through a model's own units, so that the calls which are tried are
// those that a run makes, with the same types, strides, alignments and overlaps.
#include <algorithm>
#include <set>
#include <utility>

#include "model/staging.hpp"
#include "parallel/engine/newton_schulz.hpp"
#include "parallel/engine/stages.hpp"
#include "parallel/engine/term_passes.hpp"
#include "parallel/self_test/batches.hpp"
#include "parallel/self_test/interception.hpp"
#include "parallel/self_test/stage_memory.hpp"
#include "parallel/self_test/update.hpp"

namespace lockstep::self_test {
namespace {

class Rehearsal {
 public:
  Rehearsal(const ExecSpace& space, const Kernels& tuned, const Workload& work,
            const Placement& placement)
      : work_(work),
        model_(work.model),
        placement_(placement),
        shape_(WaveShape::of(work, placement)),
        bytes_(StageMemory::bytes_for(work, placement)),
        buffer_(Buffer::on_device("self-test", bytes_)),
        staging_bytes_(
            std::max(Staging::bytes(model_, work.largest, shape_.chunking.cuts()),
                     Staging::bytes(model_, work.largest_generated)) +
            Staging::chunk_bytes(model_, shape_.chunking.cuts() ? shape_.of_lane() : BatchSize{})),
        staging_(Buffer::on_device("self-test", staging_bytes_)),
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
    on_host_ = &made.batch;
    compute_.is_chunked = shape_.chunking.cuts() && made.purpose != Purpose::generate;
    const Staging staging(compute_, model_, made.batch);
    Carver memory(staging_.data(), staging_bytes_);
    whole_ = staging.whole(
        memory.region(Staging::bytes(model_, made.batch.size(), compute_.is_chunked)));
    if (!compute_.is_chunked) return send_through_units(made.purpose, whole_, fills_wave);
    const Chunking alone{work_.chunk_tokens};
    const Index last = alone.chunks(whole_.size.tokens) - 1;
    for (const Index number : std::set<Index>{0, last}) {
      const auto [first, count] = alone.chunk(whole_.size.tokens, number, 0);
      send_through_units(made.purpose, staging.chunk(whole_, first, count, memory),
                         fills_wave && number == 0);
    }
  }

  void orthogonalise(const TensorSpec& tensor) const {
    Carver room = memory_.tensors;
    NewtonSchulz::run(compute_, room.matrix(DType::bf16, tensor.rows(), tensor.columns()),
                      memory_.scratch, 1);
  }

  const Findings& findings() const { return examiner_.findings(); }

 private:
  void send_through_units(Purpose purpose, const DeviceBatch& batch, bool fills_wave) {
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
      forward(purpose, unit, pass);

      // The backward pass ends at the first unit that is trained.
      is_trained = is_trained || std::ranges::any_of(tensors.gradients, &Accumulator::sums);
      const bool goes_back = purpose == Purpose::train && is_trained;
      if (batch.first_token == 0) mix(unit, pass, goes_back);
      if (!goes_back) continue;
      backward(unit, pass);
      const Index together = fills_wave ? term_passes.lanes_together(unit, placement_) : 1;
      pass.held_terms = &held_terms;
      for (Index turn = 0; together > 1 && turn < together; ++turn)
        backward(unit, pass, {turn, together});
    }
  }

  /// Null unless the pass is of a chunk, and the unit has one.
  const Mixer* mixer_of(int unit) const {
    const bool is_layer = unit < std::ssize(model_.layers);
    return compute_.is_chunked && is_layer ? model_.layers[unit]->mixer() : nullptr;
  }

  /// Calls `run` with the pass itself, or with each of its halves.
  void in_halves(int unit, Pass pass, bool is_backward,
                 const std::function<void(const Pass&)>& run) const {
    const Mixer* mixer = mixer_of(unit);
    if (mixer == nullptr) return run(pass);
    Carver memory = memory_.legs;
    const auto rows = [&](Leg leg) {
      return rows_by_owner(memory, *mixer, leg, shape_, pass.batch.size.tokens);
    };
    const std::vector<LegRows> to_heads = rows(is_backward ? Leg::output_gradients : Leg::inputs);
    const std::vector<LegRows> outputs = rows(Leg::outputs);
    const std::vector<LegRows> gradients = rows(Leg::input_gradients);
    for (const ChunkHalf::Side side : {ChunkHalf::before_mixing, ChunkHalf::after_mixing}) {
      const ChunkHalf half{side, side == ChunkHalf::after_mixing ? outputs : gradients, to_heads,
                           memory_.carried};
      pass.half = &half;
      run(pass);
    }
  }

  void mix(int unit, const Pass& of_chunk, bool goes_back) const {
    const Mixer* mixer = mixer_of(unit);
    if (mixer == nullptr) return;
    for (const HeadRange heads : mixer->distinct_ranges(placement_.row_ranks)) {
      Pass pass{compute_,           whole_,       of_chunk.weights,
                of_chunk.gradients, memory_.legs, memory_.scratch};
      const Mixing mixing(*mixer, heads, work_.dtype, whole_.size.tokens, pass.saved, &pass.saved);
      mixer->mix(pass, mixing);
      if (goes_back) mixer->mix_backward(pass, mixing);
    }
  }

  Matrix input_of(const Pass& pass, Index planes = 1) const {
    return memory_.input.row_range(0, planes * pass.batch.size.tokens);
  }
  Matrix output_of(const Pass& pass, Index planes = 1) const {
    return memory_.output.row_range(0, planes * pass.batch.size.tokens);
  }
  Index planes_before(int unit) const { return stages_.input_planes(stages_.of(unit)); }
  Index planes_after(int unit) const { return stages_.input_planes(stages_.of(unit) + 1); }
  /// The model's own head stands in for a teacher's.
  HeadPass at_head(const Pass& pass, HeldTerms::Turn turn, std::optional<HeadPass>& teacher) const {
    HeadPass at{*model_.head, compute_,       whole_,
                *on_host_,    memory_.losses, {{pass, input_of(pass), output_of(pass), turn}}};
    teacher.emplace(at).chunks.front().pass.scratch = memory_.teachers_scratch;
    at.teacher = &teacher.value();
    return at;
  }

  void forward(Purpose purpose, int unit, Pass pass) const {
    if (unit == std::ssize(model_.layers)) {
      std::optional<HeadPass> teacher;
      if (purpose == Purpose::evaluate) model_.objective->score(at_head(pass, {}, teacher));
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
    in_halves(unit, pass, false, [&](const Pass& own) {
      layer.forward(own, input, output_of(pass, planes_after(unit)));
      if (purpose == Purpose::train && placement_.recompute != Recompute::none)
        layer.forward(own, input, {});
    });
  }

  void backward(int unit, const Pass& pass, HeldTerms::Turn turn = {}) const {
    if (unit == std::ssize(model_.layers)) {
      // As a loss scale does, it lifts small probabilities into the range of fp16.
      constexpr float target_weight = 1000;
      std::optional<HeadPass> teacher;
      return model_.objective->apply(at_head(pass, turn, teacher), target_weight);
    }
    const auto run = [&] {
      in_halves(unit, pass, true, [&](const Pass& own) {
        model_.layers[unit]->backward(
            own, input_of(pass, planes_before(unit)),
            output_of(pass, std::max(planes_before(unit), planes_after(unit))));
      });
    };
    pass.held_terms == nullptr ? run() : pass.held_terms->add_in_turn(compute_, turn, run);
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
  WaveShape shape_;
  Index bytes_;
  Buffer buffer_;
  Index staging_bytes_;
  Buffer staging_;
  Carver carver_;
  StageMemory memory_;
  Buffer routes_;
  Stages stages_;
  std::optional<UnitTensors> tensors_;
  const MicroBatch* on_host_ = nullptr;
  DeviceBatch whole_;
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
