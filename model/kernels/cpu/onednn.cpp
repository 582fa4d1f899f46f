#include "model/kernels/cpu/onednn.hpp"

#include <omp.h>

#include <dnnl.hpp>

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

/// One primitive serves all shapes. One for each would fill oneDNN's cache of generated code, since
/// every micro-batch may have another number of tokens.
class AnyProduct {
 public:
  explicit AnyProduct(DType dtype) {
    const auto open = [](DType of) {
      const Memory::dims unknown{DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL};
      return Memory::desc(unknown, type_of(of), unknown);
    };
    const Memory::desc out({DNNL_RUNTIME_DIM_VAL, DNNL_RUNTIME_DIM_VAL}, Memory::data_type::f32,
                           Memory::dims{DNNL_RUNTIME_DIM_VAL, 1});
#if DNNL_VERSION_MAJOR >= 3
    matmul_ = dnnl::matmul({engine_, open(dtype), open(dtype), out});
#else
    matmul_ = dnnl::matmul({dnnl::matmul::desc(open(dtype), open(dtype), out), engine_});
#endif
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
    const Memory::dims strides =
        operand.transposed ? Memory::dims{1, matrix.stride} : Memory::dims{matrix.stride, 1};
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
  if (a.matrix.dtype == DType::bf16) {
    thread_local AnyProduct in_bf16(DType::bf16);
    in_bf16.run(a, b, out);
  } else {
    thread_local AnyProduct in_fp32(DType::fp32);
    in_fp32.run(a, b, out);
  }
}

}  // namespace lockstep::cpu
