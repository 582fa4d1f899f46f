#pragma once

namespace lockstep::host {

/// The fp32 operations per second of the calling thread's core on operands in registers, from about
/// a millisecond of its own processor time.
double measure_peak_flops();

}  // namespace lockstep::host
