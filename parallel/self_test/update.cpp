#include "parallel/self_test/update.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <set>
#include <span>

#include "model/core/device_link.hpp"
#include "model/kernels/host/optimizer.hpp"

namespace lockstep::self_test {
namespace {

/// An array on the device, and what the host expects of it.
template <class T>
class Mirrored {
 public:
  Mirrored(const ExecSpace& space, Index count)
      : on_host(count),
        space_(space),
        buffer_(Buffer::on_device("self-test", count * Index{sizeof(T)})) {
    send();
  }

  T* on_device() const { return reinterpret_cast<T*>(buffer_.data()); }
  void send() const { upload(space_, on_host, on_device()); }

  /// `call` names the kernel and its shape.
  void require_equal(const std::string& call, const std::string& name) const {
    std::vector<T> found(on_host.size());
    download(space_, on_device(), found);
    if (std::memcmp(found.data(), on_host.data(), found.size() * sizeof(T)) == 0) return;
    std::size_t i = 0;
    while (bits_of(found[i]) == bits_of(on_host[i])) ++i;
    throw Fault(fmt::format("the kernel {}: {}[{}] has the bits {:x}, but on the host {:x}", call,
                            name, i, bits_of(found[i]), bits_of(on_host[i])));
  }

  std::vector<T> on_host;

 private:
  static std::uint64_t bits_of(T value) {
    std::uint64_t bits = 0;
    std::memcpy(&bits, &value, sizeof value);
    return bits;
  }

  const ExecSpace& space_;
  Buffer buffer_;
};

/// A signed number of up to `most` bits. Each count of bits is as likely as any other.
std::int64_t of_any_size(const RandomStream& stream, Index number, int most) {
  const std::uint64_t bits = stream.bits(number);
  return static_cast<std::int64_t>(bits) >> (63 - bits % (most + 1));
}

class UpdateComparison {
 public:
  /// The `kind` of tensor decides the update and its states.
  UpdateComparison(const Compute& compute, const Optimization& optimization, const TensorSpec& kind,
                   Index blocks, Findings& findings)
      : compute_(compute),
        optimization_(optimization),
        kind_(kind),
        names_(optimization.states_of(kind)),
        blocks_(blocks),
        findings_(findings),
        totals_(compute.space, elements()),
        gradient_(compute.space, elements()),
        rounded_(compute.space, elements()),
        master_(compute.space, elements()) {
    for (const State& state : std::span(names_).subspan(1))
      states_.emplace_back(compute.space, state.bytes_of(elements()));
    const RandomStream weights(0);
    for (Index i = 0; i < elements(); ++i) {
      master_.on_host[i] = static_cast<float>(of_any_size(weights, i, 40)) * 0x1p-38F;
    }
    master_.send();
  }

  Index elements() const { return blocks_ * block_size; }

  void draw_gradient(Index step) {
    const RandomStream totals(step);
    for (Index i = 0; i < elements(); ++i) totals_.on_host[i] = of_any_size(totals, i, 62);
    totals_.send();
    host::round_totals(totals_.on_host.data(), elements(), gradient_.on_host.data());
  }

  void compare_norms(bool offloads_optimizer) {
    Mirrored<double> squares(compute_.space, blocks_);
    Mirrored<double> rounding_squares(compute_.space, blocks_);
    for (Index block = 0; block < blocks_; ++block) {
      squares.on_host[block] = host::sum_of_squares(&gradient_.on_host[block * block_size]);
    }
    compute_.kernels.block_squares(compute_.space, totals_.on_device(), blocks_,
                                   squares.on_device(), gradient_.on_device());
    squares.require_equal(note_call("block_squares", elements()), "squares");
    gradient_.require_equal(note_call("block_squares", elements()), "values");
    if (!offloads_optimizer) return;

    fill_zeros(compute_.space, gradient_.on_device(), elements());
    fence(compute_.space);
    const Mirrored<double> lane_sums(compute_.space, blocks_ * square_lanes);
    compute_.kernels.round_totals(
        DeviceLink(), {totals_.on_device(), blocks_, gradient_.on_device(), lane_sums.on_device(),
                       rounding_squares.on_device()});
    const std::string call = note_call("round_totals", elements());
    gradient_.require_equal(call, "values");
    rounding_squares.on_host = squares.on_host;
    rounding_squares.require_equal(call, "squares");
  }

  /// Of the first `count` elements. The others must stay as they are.
  void compare_update(Index step, Index count, bool takes_integers) {
    kind_.decays = step % 2 == 1;
    const UpdateStep scalars{1e-3, step, 0.7F};
    const auto rounded = [&](std::uint16_t* values) {
      const DType dtype = compute_.dtype;
      return Matrix::dense(dtype == DType::fp32 ? nullptr : values, dtype, 1, count);
    };
    UpdateSlice on_device{
        kind_,
        block_size,
        count,
        takes_integers ? Totals{totals_.on_device()} : Totals{nullptr, gradient_.on_device()},
        master_.on_device(),
        {},
        rounded(rounded_.on_device())};
    UpdateSlice on_host{kind_,
                        block_size,
                        count,
                        {nullptr, gradient_.on_host.data()},
                        master_.on_host.data(),
                        {},
                        rounded(rounded_.on_host.data())};
    for (Mirrored<std::byte>& state : states_) {
      on_device.states.push_back(state.on_device());
      on_host.states.push_back(state.on_host.data());
    }
    const bool uses_muon = optimization_.uses_muon(kind_);
    if (uses_muon) {
      const MuonSettings& muon = optimization_.muon.value();
      compute_.kernels.muon_direction(
          compute_.space, direction_update(muon, scalars, on_device, rounded_.on_device()));
      host::muon_direction(direction_update(muon, scalars, on_host, rounded_.on_host.data()));
    } else {
      optimization_.rule->update_on_device(compute_, scalars, on_device);
      optimization_.rule->update_on_host(scalars, on_host, 0);
    }
    if (takes_integers) std::fill_n(totals_.on_host.begin(), count, 0);

    const std::string call = note_call(uses_muon ? "muon_direction" : "adamw", count);
    master_.require_equal(call, names_.front().name);
    for (std::size_t i = 0; i < states_.size(); ++i)
      states_[i].require_equal(call, names_[i + 1].name);
    rounded_.require_equal(call, uses_muon ? "direction" : "rounded weights");
    totals_.require_equal(call, "gradient");
  }

  void compare_rounded_weights() {
    const auto row = [&](std::uint16_t* values) {
      return Matrix::dense(values, compute_.dtype, 1, elements());
    };
    compute_.kernels.round_weights(DeviceLink(), master_.on_device(), row(rounded_.on_device()));
    host::round_weights(master_.on_host.data(), row(rounded_.on_host.data()));
    rounded_.require_equal(note_call("round_weights", elements()), "rounded weights");
  }

  void compare_digests(std::uint64_t seed, Index count) {
    const Mirrored<float>& master = master_;
    Mirrored<std::uint64_t> hashes(compute_.space, blocks_);
    for (Index block = 0, first = 0; first < count; ++block, first += block_size) {
      hashes.on_host[block] =
          host::digest(&master.on_host[first], std::min(block_size, count - first), seed + block);
    }
    compute_.kernels.block_hashes(compute_.space, master.on_device(), count, seed,
                                  hashes.on_device());
    hashes.require_equal(note_call("block_hashes", count), "hashes");
  }

 private:
  /// Returns the call in words.
  std::string note_call(const char* kernel, Index count) {
    std::string call = fmt::format("{} ({} weights in {})", kernel, count, name_of(compute_.dtype));
    findings_.closest.emplace(kernel, 0);
    if (calls_.insert(call).second) ++findings_.shapes;
    return call;
  }

  const Compute& compute_;
  const Optimization& optimization_;
  TensorSpec kind_;
  States names_;
  Index blocks_;
  Findings& findings_;
  std::set<std::string> calls_;
  Mirrored<Fixed> totals_;
  Mirrored<float> gradient_;
  Mirrored<std::uint16_t> rounded_;
  Mirrored<float> master_;
  std::vector<Mirrored<std::byte>> states_;
};

}  // namespace

void compare_updates(const Compute& compute, const Workload& work, const Placement& placement,
                     Findings& findings) {
  const Optimization& optimization = work.optimization.value();
  // The largest tensor of each kind.
  std::vector<TensorSpec> kinds;
  for (const std::vector<TensorId>& group : work.model.groups) {
    const TensorSpec& largest = work.model.tensors[std::ranges::max(
        group, {}, [&](TensorId id) { return work.model.tensors[id].elements(); })];
    if (largest.frozen) continue;
    const auto alike = std::ranges::find(kinds, optimization.states_of(largest),
                                         std::bind_front(&Optimization::states_of, &optimization));
    if (alike == kinds.end()) {
      kinds.push_back(largest);
    } else if (largest.elements() > alike->elements()) {
      *alike = largest;
    }
  }
  for (const TensorSpec& kind : kinds) {
    // Blocks do not affect each other, so more of them would show nothing new.
    const Index blocks = std::min<Index>(ceil_div(kind.elements(), block_size), 256);
    UpdateComparison comparison(compute, optimization, kind, blocks, findings);
    Index step = 0;
    // A tensor may end inside a block, and inside a vector.
    for (const Index tail : {0, 37, 0}) {
      const Index count = comparison.elements() - tail;
      comparison.draw_gradient(++step);
      comparison.compare_norms(placement.homes.optimizer != Tier::device);
      comparison.compare_update(step, count, step == 1 || !placement.compact_gradients);
      comparison.compare_digests(RandomStream(step).bits(0), count);
    }
    if (placement.compact_weights && work.dtype != DType::fp32)
      comparison.compare_rounded_weights();
  }
}

void compare_decoding(const Compute& compute, const Model& model, Findings& findings) {
  constexpr Index most_rows = 16;
  std::set<std::string> calls;
  for (const TensorSpec& tensor : model.tensors) {
    if (!tensor.nf4) continue;
    const Index rows = std::min(tensor.rows(), most_rows);
    const Index count = rows * tensor.columns();
    const std::string call =
        fmt::format("decode_nf4 ({} x {} from {} in {})", rows, tensor.columns(),
                    name_of(*tensor.nf4), name_of(compute.dtype));
    if (!calls.insert(call).second) continue;
    std::vector<float> weights(count);
    for (Index i = 0; i < count; ++i) weights[i] = RandomStream(0).normal(i);
    Mirrored<std::byte> stored(compute.space,
                               ceil_div(count, block_size) * Index{sizeof(Nf4Block)});
    auto* blocks = reinterpret_cast<Nf4Block*>(stored.on_host.data());
    encode_nf4(weights.data(), count, blocks);
    stored.send();

    Mirrored<std::byte> decoded(compute.space, count * size_of(compute.dtype));
    const Nf4Decoding decoding{
        reinterpret_cast<Nf4Block*>(stored.on_device()),
        *tensor.nf4,
        {Matrix::dense(decoded.on_device(), compute.dtype, rows, tensor.columns()),
         tensor.role == Role::turned_layer}};
    compute.kernels.decode_nf4(compute.space, decoding);
    for (Index i = 0; i < count; ++i) {
      store_number(decoded.on_host.data(), compute.dtype, decoding.place_of(i),
                   nf4_weight(blocks, i, *tensor.nf4));
    }
    decoded.require_equal(call, "bytes");
    findings.closest.emplace("decode_nf4", 0);
    ++findings.shapes;
  }
}

}  // namespace lockstep::self_test
