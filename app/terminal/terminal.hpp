#pragma once

#include <cstddef>

namespace lockstep {

/// Whether this descriptor, or that of the mpirun which forwards it, is a terminal.
bool is_terminal(int descriptor);
/// The width of the terminal that standard error reaches, or else 80.
std::size_t terminal_columns();

/// Whether results are printed as text, and not as JSON. That is so only once it is turned on.
bool prints_for_people();
void print_for_people();

}  // namespace lockstep
