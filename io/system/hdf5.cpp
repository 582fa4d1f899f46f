#include "io/system/hdf5.hpp"

#include <hdf5.h>

#include <cstdlib>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

namespace lockstep::hdf5 {
namespace {

herr_t keep_innermost(unsigned depth, const H5E_error2_t* error, void* cause) {
  if (depth == 0 && error->desc != nullptr) *static_cast<std::string*>(cause) = error->desc;
  return 0;
}

}  // namespace

void start() {
  // Many cluster file systems have no locks, and no two processes ever write one file.
  setenv("HDF5_USE_FILE_LOCKING", "FALSE", 1);
  // The library's clean-up at exit crashes on a file that a full disk kept from closing.
  H5dont_atexit();
  check(H5open());
}

std::int64_t check(std::int64_t result) {
  if (result >= 0) return result;
  std::string cause = "HDF5 failed";
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, keep_innermost, &cause);
  constexpr std::string_view label = "errno = ";
  if (const std::size_t at = cause.find(label); at != std::string::npos) {
    cause = std::generic_category().message(std::atoi(&cause[at + label.size()]));
  }
  throw Failure(cause);
}

Handle::Handle(Handle&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}

Handle::~Handle() {
  if (id_ >= 0) H5Idec_ref(id_);
}

void Handle::close() { check(H5Idec_ref(std::exchange(id_, H5I_INVALID_HID))); }

}  // namespace lockstep::hdf5
