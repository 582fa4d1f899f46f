// Attention on a micro-batch that is cut into chunks. Owners have any consecutive query heads, and
// a copy of each key head that those read.
//
// The gradient of a key is the sum of its query heads' shares, in their order and in fp32. The
// owner of its first query head adds up all shares that it has. The other owners send each share by
// itself, so the chunk can continue the same sum.
#include <algorithm>

#include "model/parts/attention_sinks.hpp"
#include "model/parts/self_attention.hpp"
#include "model/parts/whole_rows.hpp"

namespace lockstep {
namespace {

/// The matrices of the inputs, and of their gradients.
enum LegMatrix { leg_queries, leg_keys, leg_values };

/// Where an owner has what belongs to each of its query heads.
class OwnedHeads {
 public:
  OwnedHeads(const AttentionShape& shape, HeadRange own)
      : own_(own), size_(shape.head_size), group_(shape.heads / shape.key_heads) {}

  HeadRange keys() const { return {own_.first / group_, key_of(own_.end() - 1) + 1}; }
  Index shares() const { return share_of(own_.end() - 1) + 1; }

  Index key_of(Index head) const { return head / group_ - own_.first / group_; }
  bool starts_group(Index head) const { return head % group_ == 0; }
  bool ends_group(Index head) const { return starts_group(head + 1); }
  Index share_of(Index head) const {
    const Index first_whole = round_up(own_.first, group_);
    return head < first_whole ? head - own_.first
                              : first_whole - own_.first + (head - first_whole) / group_;
  }
  bool starts_share(Index head) const {
    return head == own_.first || share_of(head) != share_of(head - 1);
  }

  Matrix columns(const Matrix& all, HeadRange heads) const {
    return all.column_range(heads.first * size_, heads.count * size_);
  }
  Matrix columns(const Matrix& all, Index head) const { return columns(all, {head, 1}); }

 private:
  HeadRange own_;
  Index size_, group_;
};

/// Gives each query head of one call of the kernels a key head of its own, so that their shares
/// stay apart.
struct SliceMemory {
  std::array<Matrix, 3> heads, gradients;  ///< The queries are not copied.
  Matrix of_kernel, sink_shares;

  SliceMemory(Carver& memory, Arithmetic arithmetic, Index tokens, const AttentionShape& shape) {
    for (const int kind : {leg_keys, leg_values})
      heads[kind] = memory.matrix(arithmetic.dtype, tokens, shape.query_width());
    for (Matrix& each : gradients)
      each = memory.matrix(arithmetic.dtype, tokens, shape.query_width());
    of_kernel = arithmetic.needs.carve_attention_scratch(memory, tokens, shape);
    sink_shares = memory.matrix(DType::fp32, tokens, 1);
  }
};

/// By own head and token.
struct MixingFigures {
  Matrix log_sums, sink_slopes;

  MixingFigures(Carver& saved, const AttentionParts& parts, HeadRange own, Index tokens)
      : log_sums(saved.matrix(DType::fp32, own.count, tokens)),
        sink_slopes(saved.matrix(DType::fp32, parts.sinks >= 0 ? own.count : 0, tokens)) {}
};

/// The own heads that one call of the kernels takes. A head's bits do not depend on the others.
class HeadSlice {
 public:
  HeadSlice(const Pass& pass, const AttentionParts& parts, const Mixing& mixing, HeadRange heads)
      : pass_(pass),
        parts_(parts),
        mixing_(mixing),
        owned_(parts.shape, mixing.heads()),
        heads_(heads),
        among_own_{heads.first - mixing.heads().first, heads.count},
        figures_(pass_.saved, parts, mixing.heads(), pass.batch.size.tokens),
        memory_(pass_.scratch, pass.arithmetic(), pass.batch.size.tokens,
                {heads.count, heads.count, parts.shape.head_size}) {
    for (Index i = 0; i < heads.count; ++i) {
      for (const int kind : {leg_keys, leg_values}) {
        pass.kernels.convert(
            pass.space, owned_.columns(mixing(Leg::inputs, kind), owned_.key_of(heads.first + i)),
            owned_.columns(memory_.heads[kind], i));
      }
    }
  }

  void forward() const {
    attend_to_rows(pass_, arguments());
    for (Index i = 0; parts_.sinks >= 0 && i < heads_.count; ++i) sink_of(i).apply(pass_);
  }

  void backward() const {
    const Matrix d_output = own_columns(mixing_(Leg::output_gradients));
    const auto& [d_queries, d_keys, d_values] = memory_.gradients;
    for (Index i = 0; parts_.sinks >= 0 && i < heads_.count; ++i)
      sink_of(i).add_gradient(pass_, owned_.columns(d_output, i), owned_.columns(d_queries, i));
    attend_to_rows_backward(pass_, arguments(),
                            {d_output, d_queries, d_keys, d_values, memory_.of_kernel});
    pass_.kernels.convert(pass_.space, d_queries,
                          own_columns(mixing_(Leg::input_gradients, leg_queries)));
    for (Index head = heads_.first; head < heads_.end(); ++head) {
      for (const int kind : {leg_keys, leg_values}) {
        add_share(pass_, owned_.columns(memory_.gradients[kind], head - heads_.first),
                  owned_.columns(mixing_(Leg::input_gradients, kind), owned_.share_of(head)),
                  owned_.starts_share(head));
      }
    }
  }

  static void add_share(const Pass& pass, const Matrix& share, const Matrix& sum, bool is_first) {
    is_first ? pass.kernels.convert(pass.space, share, sum)
             : pass.kernels.blend(pass.space, {.source = share, .addend = sum}, sum);
  }

 private:
  Matrix own_columns(const Matrix& all) const { return owned_.columns(all, among_own_); }

  Attention arguments() const {
    Attention slice = parts_.arguments(pass_,
                                       {own_columns(mixing_(Leg::inputs, leg_queries)),
                                        memory_.heads[leg_keys], memory_.heads[leg_values]},
                                       own_columns(mixing_(Leg::outputs)),
                                       figures_.log_sums.row_range(among_own_.first, heads_.count));
    slice.dropout.first_head = static_cast<std::int32_t>(heads_.first);
    slice.mask.shift += slice.dropout.first_head * slice.mask.head_step;
    slice.has_lone_heads = true;
    return slice;
  }

  SinkRows sink_of(Index i) const {
    const Index own = among_own_.first + i;
    return {parts_.sinks,
            heads_.first + i,
            figures_.log_sums.row_range(own, 1),
            owned_.columns(mixing_(Leg::outputs), own),
            memory_.sink_shares,
            figures_.sink_slopes.row_range(own, 1).with_columns(1)};
  }

  Pass pass_;
  const AttentionParts& parts_;
  const Mixing& mixing_;
  OwnedHeads owned_;
  HeadRange heads_, among_own_;
  MixingFigures figures_;
  SliceMemory memory_;
};

void for_each_slice(const Pass& pass, const AttentionParts& parts, const Mixing& mixing,
                    void (HeadSlice::*work)() const) {
  const DeviceBatch& batch = pass.batch;
  const Index tokens = batch.whole_rows ? batch.whole_rows.value().tokens : batch.size.tokens;
  const Index slices =
      ceil_div(mixing.heads().count, std::max<Index>(1, pass.needs.head_tokens_in_a_call / tokens));
  for (Index number = 0; number < slices; ++number)
    (HeadSlice(pass, parts, mixing, mixing.heads().part(number, slices)).*work)();
}

}  // namespace

std::vector<Mixer::Columns> SelfAttention::columns(Leg leg, HeadRange own, DType dtype) const {
  const Index size = parts_.shape.head_size;
  const Columns of_queries{dtype, own.count * size};
  if (leg == Leg::outputs || leg == Leg::output_gradients) return {of_queries};
  const OwnedHeads owned(parts_.shape, own);
  const Columns of_keys = leg == Leg::inputs ? Columns{dtype, owned.keys().count * size}
                                             : Columns{DType::fp32, owned.shares() * size};
  return {of_queries, of_keys, of_keys};
}

// A slice takes as much memory as one head would with all of its heads' tokens.
MemoryNeed SelfAttention::mixing_need(BatchSize size, HeadRange own, Arithmetic arithmetic) const {
  const Index head_tokens =
      std::clamp(arithmetic.needs.head_tokens_in_a_call, size.tokens, own.count * size.tokens);
  const AttentionShape one{1, 1, parts_.shape.head_size};
  Carver saved;
  Carver scratch;
  [[maybe_unused]] const MixingFigures figures(saved, parts_, own, size.tokens);
  [[maybe_unused]] const SliceMemory counted(scratch, arithmetic, head_tokens, one);
  if (parts_.sinks >= 0) carve_bias_scratch(scratch, arithmetic.needs, size.tokens, 1);
  const Index of_rows =
      parts_.shares_prefixes ? whole_rows_scratch_bytes(arithmetic, head_tokens, one) : 0;
  return {saved.used(), scratch.used() + of_rows};
}

void SelfAttention::mix(Pass pass, const Mixing& mixing) const {
  for_each_slice(pass, parts_, mixing, &HeadSlice::forward);
}

void SelfAttention::mix_backward(Pass pass, const Mixing& mixing) const {
  for_each_slice(pass, parts_, mixing, &HeadSlice::backward);
}

void SelfAttention::send_heads(const Pass& pass, const std::array<Matrix, 3>& heads) const {
  for (const auto& [own, matrices] : pass.half->leaving) {
    const OwnedHeads owned(parts_.shape, own);
    for (const int kind : {leg_queries, leg_keys, leg_values}) {
      pass.kernels.convert(pass.space,
                           owned.columns(heads[kind], kind == leg_queries ? own : owned.keys()),
                           matrices[kind]);
    }
  }
}

void SelfAttention::receive_gradients(const Pass& pass, const std::array<Matrix, 3>& gradients,
                                      const Matrix& sums) const {
  for (const auto& [own, matrices] : pass.half->arrived) {
    const OwnedHeads owned(parts_.shape, own);
    pass.kernels.convert(pass.space, matrices[leg_queries],
                         owned.columns(gradients[leg_queries], own));
    for (Index head = own.first; head < own.end(); ++head) {
      for (const int kind : {leg_keys, leg_values}) {
        const Matrix sum = owned.columns(sums, kind - leg_keys);
        if (owned.starts_share(head)) {
          HeadSlice::add_share(pass, owned.columns(matrices[kind], owned.share_of(head)), sum,
                               owned.starts_group(head));
        }
        if (!owned.ends_group(head)) continue;
        pass.kernels.convert(
            pass.space, sum,
            owned.columns(gradients[kind], owned.keys().first + owned.key_of(head)));
      }
    }
  }
}

}  // namespace lockstep
