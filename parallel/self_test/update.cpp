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
  UpdateComparison(const Compute& compute, const Optimization& optimization, Index blocks,
                   Findings& findings)
      : compute_(compute),
        optimization_(optimization),
        blocks_(blocks),
        findings_(findings),
        totals_(compute.space, elements()),
        gradient_(compute.space, elements()),
        rounded_(compute.space, elements()) {
    const std::size_t count = optimization.states().size();
    states_.reserve(count);
    while (states_.size() < count) states_.emplace_back(compute.space, elements());
    const RandomStream weights(0);
    for (Index i = 0; i < elements(); ++i) {
      states_.front().on_host[i] = static_cast<float>(of_any_size(weights, i, 40)) * 0x1p-38F;
    }
    states_.front().send();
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
                                   squares.on_device());
    squares.require_equal(note_call("block_squares", elements()), "squares");
    if (!offloads_optimizer) return;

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
  void compare_update(Index step, Index count) {
    const TensorSpec tensor{"", {count}, step % 2 == 1, {}, ""};
    const UpdateStep scalars{1e-3, step, 0.7F};
    const auto rounded = [&](std::uint16_t* values) {
      const DType dtype = compute_.dtype;
      return Matrix::dense(dtype == DType::fp32 ? nullptr : values, dtype, 1, count);
    };
    UpdateSlice<Fixed> on_device{tensor,
                                 count,
                                 totals_.on_device(),
                                 states_.front().on_device(),
                                 {},
                                 rounded(rounded_.on_device())};
    UpdateSlice<const float> on_host{tensor,
                                     count,
                                     gradient_.on_host.data(),
                                     states_.front().on_host.data(),
                                     {},
                                     rounded(rounded_.on_host.data())};
    for (Mirrored<float>& state : std::span(states_).subspan(1)) {
      on_device.states.push_back(state.on_device());
      on_host.states.push_back(state.on_host.data());
    }
    optimization_.rule->update_on_device(compute_, scalars, on_device);
    optimization_.rule->update_on_host(scalars, on_host, 0);
    std::fill_n(totals_.on_host.begin(), count, 0);

    const std::string call = note_call("adamw", count);
    const StateNames names = optimization_.states();
    for (std::size_t i = 0; i < names.size(); ++i) states_[i].require_equal(call, names[i]);
    rounded_.require_equal(call, "rounded weights");
    totals_.require_equal(call, "gradient");
  }

  void compare_digests(std::uint64_t seed, Index count) {
    const Mirrored<float>& master = states_.front();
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
  Index blocks_;
  Findings& findings_;
  std::set<std::string> calls_;
  Mirrored<Fixed> totals_;
  Mirrored<float> gradient_;
  Mirrored<std::uint16_t> rounded_;
  std::vector<Mirrored<float>> states_;  ///< The master weights, and then the rule's.
};

}  // namespace

void compare_updates(const Compute& compute, const Workload& work, bool offloads_optimizer,
                     Findings& findings) {
  // Blocks do not affect each other, so more of them would show nothing new.
  constexpr Index most_blocks = 256;
  Index blocks = 1;
  for (const TensorSpec& tensor : work.model.tensors) {
    if (!tensor.frozen) blocks = std::max(blocks, ceil_div(tensor.elements(), block_size));
  }
  UpdateComparison comparison(compute, work.optimization.value(), std::min(blocks, most_blocks),
                              findings);
  Index step = 0;
  // A tensor may end inside a block, and inside a vector.
  for (const Index tail : {0, 37, 0}) {
    const Index count = comparison.elements() - tail;
    comparison.draw_gradient(++step);
    comparison.compare_norms(offloads_optimizer);
    comparison.compare_update(step, count);
    comparison.compare_digests(RandomStream(step).bits(0), count);
  }
}

}  // namespace lockstep::self_test
