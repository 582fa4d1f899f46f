#include "io/system/byte_stream.hpp"

#include <zstd.h>
#include <boost/iostreams/filter/gzip.hpp>
#include <boost/iostreams/filtering_streambuf.hpp>

#include <cstdio>

#include "model/core/errors.hpp"

namespace lockstep {
namespace {

namespace iostreams = boost::iostreams;

constexpr std::streamsize stream_read_size = 1 << 16;

/// Boost's own filter takes a file that ends inside a frame for a whole one.
struct ZstdFrames {
  using char_type = char;

  bool filter(const char*& from, const char* from_end, char*& to, char* to_end, bool is_last) {
    ZSTD_inBuffer in{from, static_cast<std::size_t>(from_end - from), 0};
    ZSTD_outBuffer out{to, static_cast<std::size_t>(to_end - to), 0};
    std::size_t status = 0;
    do {
      status = ZSTD_decompressStream(state.get(), &out, &in);
      if (ZSTD_isError(status) != 0) {
        throw InputError(std::string("cannot unpack its zstd data: ") + ZSTD_getErrorName(status));
      }
    } while (in.pos < in.size && out.pos < out.size);
    from += in.pos;
    to += out.pos;
    const bool has_moved = in.pos + out.pos > 0;
    if (has_moved) is_inside_frame = status != 0;
    if (has_moved || !is_last) return true;
    if (is_inside_frame) throw InputError("its zstd data is cut off");
    return false;
  }
  void close() {}

  std::shared_ptr<ZSTD_DCtx> state{ZSTD_createDCtx(), ZSTD_freeDCtx};
  bool is_inside_frame = false;
};

}  // namespace

/// Reads ahead, since a pipe cannot be rewound after its first bytes have told the format.
struct ByteStream::Stored : iostreams::source {
  explicit Stored(const Path& path) : file(File::open(path)) {
    while (ahead.size() < 4 && file.read_more(stream_read_size, ahead)) {
    }
  }

  std::streamsize read(char* to, std::streamsize most) {
    if (ahead.empty() && !file.read_more(most, ahead)) return -1;
    const auto count = static_cast<std::streamsize>(ahead.copy(to, most));
    ahead.erase(0, count);
    position += count;
    return count;
  }

  File file;
  std::string ahead;
  Index position = 0;
};

ByteStream::ByteStream(const Path& path) : stored_(std::make_shared<Stored>(path)) {
  auto chain = std::make_unique<iostreams::filtering_istreambuf>();
  const std::string_view start = stored_->ahead;
  if (start.starts_with("\x1f\x8b")) chain->push(iostreams::gzip_decompressor(), stream_read_size);
  // pzstd starts with a frame that is to be skipped.
  if (start.starts_with("\x28\xb5\x2f\xfd") || start.starts_with("P*M\x18")) {
    chain->push(iostreams::symmetric_filter<ZstdFrames>(stream_read_size), stream_read_size);
  }
  chain->push(boost::ref(*stored_), stream_read_size);
  unpacked_ = std::move(chain);
}

bool ByteStream::read_more(std::string& bytes) {
  const bool has_more = in_context(path().string(), [&] {
    try {
      return unpacked_->sgetc() != EOF;
    } catch (const iostreams::gzip_error&) {
      throw InputError("its gzip data is cut off or damaged");
    }
  });
  if (!has_more) return false;
  const std::streamsize count = unpacked_->in_avail();
  bytes.resize(bytes.size() + count);
  unpacked_->sgetn(&bytes[bytes.size() - count], count);
  return true;
}

const Path& ByteStream::path() const { return stored_->file.path(); }

Index ByteStream::position() const { return stored_->position; }

}  // namespace lockstep
