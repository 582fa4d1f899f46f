#include "model/kernels/cpu/onednn.hpp"

#include <omp.h>

#include <dnnl.hpp>
#include <map>
#include <string_view>
#include <tuple>

#include "model/core/errors.hpp"

namespace lockstep::cpu {
namespace {

using Memory = dnnl::memory;

/// oneDNN cuts a product by the threads that it sees, which would change the bits.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(before_); }

 private:
  int before_ = omp_get_max_threads();
};

Memory::data_type type_of(DType dtype) {
  return dtype == DType::bf16 ? Memory::data_type::bf16 : Memory::data_type::f32;
}

Memory::dims strides_of(bool transposed, Memory::dim stride) {
  return transposed ? Memory::dims{1, stride} : Memory::dims{stride, 1};
}

/// One primitive serves all shapes. One for each would fill oneDNN's cache of generated code, since
/// every micro-batch may have another number of tokens.
class AnyShapeProduct {
 public:
  AnyShapeProduct(const Operand& a, const Operand& b) {
    // Unless it is told which stride is 1, oneDNN takes its reference loop.
    const auto open = [](DType dtype, bool transposed) {
      constexpr Memory::dim any = DNNL_RUNTIME_DIM_VAL;
      return Memory::desc({any, any}, type_of(dtype), strides_of(transposed, any));
    };
    const Memory::desc left = open(a.matrix.dtype, a.transposed);
    const Memory::desc right = open(b.matrix.dtype, b.transposed);
    const Memory::desc out = open(DType::fp32, false);
#if DNNL_VERSION_MAJOR >= 3
    const dnnl::matmul::primitive_desc chosen(engine_, left, right, out);
#else
    const dnnl::matmul::primitive_desc chosen({left, right, out}, engine_);
#endif
    if (std::string_view(chosen.impl_info_str()).substr(0, 3) == "ref") {
      throw Error(
          "this oneDNN offers only its reference loop for a product; set "
          "ONEDNN_MAX_CPU_ISA=AVX512_CORE to multiply without it");
    }
    matmul_ = dnnl::matmul(chosen);
  }

  void run(const Operand& a, const Operand& b, const Matrix& out) {
    matmul_.execute(
        stream_,
        {{DNNL_ARG_SRC, wrap(a)}, {DNNL_ARG_WEIGHTS, wrap(b)}, {DNNL_ARG_DST, wrap(plain(out))}});
    stream_.wait();
  }

 private:
  Memory wrap(const Operand& operand) const {
    const Matrix& matrix = operand.matrix;
    const Memory::dims strides = strides_of(operand.transposed, matrix.stride);
    return {{{operand.rows(), operand.columns()}, type_of(matrix.dtype), strides},
            engine_,
            matrix.data};
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::matmul matmul_;
};

}  // namespace

const std::string& bf16_instructions() {
  static const std::string name = [] {
    const auto has = [](dnnl_cpu_isa_t isa) { return (dnnl_get_effective_cpu_isa() & isa) == isa; };
    if (has(dnnl_cpu_isa_avx512_core_amx)) return "AMX";
    return has(dnnl_cpu_isa_avx512_core_bf16) ? "BF16" : "";
  }();
  return name;
}

void onednn_product(const Operand& a, const Operand& b, const Matrix& out) {
  const OneThread alone;
  thread_local std::map<std::tuple<DType, bool, bool>, AnyShapeProduct> products;
  const std::tuple kind{a.matrix.dtype, a.transposed, b.transposed};
  products.try_emplace(kind, a, b).first->second.run(a, b, out);
}

}  // namespace lockstep::cpu
