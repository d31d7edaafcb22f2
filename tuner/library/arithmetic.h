// The arithmetic of traced.py. A quotient and a remainder round down, as in Python.
#pragma once
#include <math.h>

namespace tuned {

using Wide = __int128;

inline Wide modulo(Wide a, Wide b) { return a % b && (a < 0) != (b < 0) ? a % b + b : a % b; }
inline Wide quotient(Wide a, Wide b) { return (a - modulo(a, b)) / b; }

}  // namespace tuned
