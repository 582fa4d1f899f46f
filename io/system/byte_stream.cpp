#include "io/system/byte_stream.hpp"

#include <fmt/core.h>
#include <zlib.h>
#include <zstd.h>

#include "model/core/errors.hpp"

namespace lockstep {

class ByteStream::Codec {
 public:
  struct Step {
    std::size_t consumed;
    std::size_t produced;
    bool ends_frame;
  };

  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  /// Goes on with the next frame, as in files joined with `cat`.
  virtual Step unpack(std::span<char> from, std::span<char> to) = 0;
};

namespace {

constexpr Index stream_read_size = Index{1} << 16;

class GzipCodec : public ByteStream::Codec {
 public:
  GzipCodec() {
    if (inflateInit2(&state_, MAX_WBITS + 16) != Z_OK) throw std::bad_alloc();
  }
  ~GzipCodec() override { inflateEnd(&state_); }

  Step unpack(std::span<char> from, std::span<char> to) override {
    state_.next_in = reinterpret_cast<Bytef*>(from.data());
    state_.avail_in = from.size();
    state_.next_out = reinterpret_cast<Bytef*>(to.data());
    state_.avail_out = to.size();
    const int status = inflate(&state_, Z_NO_FLUSH);
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      throw InputError(fmt::format("cannot unpack its gzip data: {}",
                                   state_.msg != nullptr ? state_.msg : zError(status)));
    }
    if (status == Z_STREAM_END) inflateReset(&state_);
    return {from.size() - state_.avail_in, to.size() - state_.avail_out, status == Z_STREAM_END};
  }

 private:
  z_stream state_{};
};

class ZstdCodec : public ByteStream::Codec {
 public:
  ZstdCodec() {
    if (state_ == nullptr) throw std::bad_alloc();
  }
  ~ZstdCodec() override { ZSTD_freeDCtx(state_); }

  Step unpack(std::span<char> from, std::span<char> to) override {
    ZSTD_inBuffer in{from.data(), from.size(), 0};
    ZSTD_outBuffer out{to.data(), to.size(), 0};
    const std::size_t status = ZSTD_decompressStream(state_, &out, &in);
    if (ZSTD_isError(status) != 0) {
      throw InputError(fmt::format("cannot unpack its zstd data: {}", ZSTD_getErrorName(status)));
    }
    return {in.pos, out.pos, status == 0};
  }

 private:
  ZSTD_DCtx* state_ = ZSTD_createDCtx();
};

}  // namespace

ByteStream::ByteStream(const Path& path) : file_(File::open(path)) {
  while (stored_.size() < 4 && read_stored()) {
  }
  if (stored_.starts_with("\x1f\x8b")) codec_ = std::make_unique<GzipCodec>();
  // pzstd starts with a frame that is to be skipped.
  if (stored_.starts_with("\x28\xb5\x2f\xfd") || stored_.starts_with("P*M\x18")) {
    codec_ = std::make_unique<ZstdCodec>();
  }
}

ByteStream::ByteStream(ByteStream&&) noexcept = default;
ByteStream::~ByteStream() = default;

bool ByteStream::read_stored() {
  const Index before = std::ssize(stored_);
  const bool has_more = file_.read_more(stream_read_size, stored_);
  position_ += std::ssize(stored_) - before;
  return has_more;
}

bool ByteStream::read_more(std::string& bytes) {
  const std::size_t before = bytes.size();
  while (bytes.size() == before) {
    const bool has_input = !stored_.empty() || read_stored();
    if (!has_input && !is_inside_frame_) return false;
    if (!codec_) {
      bytes += stored_;
      stored_.clear();
      break;
    }
    bytes.resize(before + stream_read_size);
    const Codec::Step step = in_context(
        path().string(), [&] { return codec_->unpack(stored_, std::span(bytes).subspan(before)); });
    bytes.resize(before + step.produced);
    stored_.erase(0, step.consumed);
    is_inside_frame_ = !step.ends_frame;
    if (!has_input && step.produced == 0 && is_inside_frame_) {
      throw InputError(path().string() + " is cut off: it ends inside its compressed data");
    }
  }
  return true;
}

}  // namespace lockstep
