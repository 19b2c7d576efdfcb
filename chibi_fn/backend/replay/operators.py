"""The elementwise functions that can be fused, as CUDA C++. The operands share one type."""

_INFIX = {
    **{"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "equal": "=="},
    **{"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">=", "not_equal": "!="},
    **{"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"},
    **{"logical_and": "&&", "logical_or": "||"},
}
_OF_ONE = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "sin", "sinh", "tan"),
    *("tanh", "exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "floor", "ceil"),
    *("isfinite", "isinf", "isnan"),
)
_OF_TWO = ("atan2", "copysign", "hypot", "pow")
_OURS_OF_ONE = ("abs", "bitwise_invert", "conj", "imag", "real")
_OURS_OF_TWO = ("floor_divide", "logaddexp", "maximum", "minimum", "remainder")

EXPRESSIONS = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in _INFIX.items()},
    **{name: f"{name}({{0}})" for name in _OF_ONE},
    **{name: f"{name}({{0}}, {{1}})" for name in _OF_TWO},
    **{name: f"{name}_({{0}})" for name in _OURS_OF_ONE},
    **{name: f"{name}_({{0}}, {{1}})" for name in _OURS_OF_TWO},
    "negative": "-{0}",
    "logical_not": "!{0}",
    "square": "{0} * {0}",
    "round": "rint({0})",
    "where": "{0} ? {1} : {2}",
}
COSTLY = frozenset({*_OF_ONE[:19], "atan2", "hypot", "pow", "logaddexp", "remainder"})
"""Those that take tens of instructions."""

TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float32": "float",
    "float64": "double",
    "complex64": "Complex<float>",
    "complex128": "Complex<double>",
}

PRELUDE = """
#define FOR_ANY template <class T> __device__ inline
template <class T> struct alignas(2 * sizeof(T)) Complex {
  T re, im;
  Complex() = default;
  __device__ Complex(T re, T im = 0) : re(re), im(im) {}
  template <class U> __device__ Complex(Complex<U> z) : re(z.re), im(z.im) {}
};
#define Z Complex<T>
FOR_ANY Z operator-(Z a) { return {-a.re, -a.im}; }
FOR_ANY Z operator+(Z a, Z b) { return {a.re + b.re, a.im + b.im}; }
FOR_ANY Z operator-(Z a, Z b) { return a + -b; }
FOR_ANY Z operator*(Z a, Z b) { return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re}; }
FOR_ANY Z operator/(Z a, Z b) {
  T size = hypot(b.re, b.im);
  return Z(a.re / size, a.im / size) * Z(b.re / size, -b.im / size);
}
FOR_ANY Z exp(Z a) { return {exp(a.re) * cos(a.im), exp(a.re) * sin(a.im)}; }
FOR_ANY Z conj_(Z a) { return {a.re, -a.im}; }
FOR_ANY T conj_(T a) { return a; }
FOR_ANY T real_(Z a) { return a.re; }
FOR_ANY T real_(T a) { return a; }
FOR_ANY T imag_(Z a) { return a.im; }
FOR_ANY T abs_(Z a) { return hypot(a.re, a.im); }
FOR_ANY T abs_(T a) { return a < 0 ? -a : a; }
FOR_ANY T bitwise_invert_(T a) { return ~a; }
__device__ inline bool bitwise_invert_(bool a) { return !a; }
// As in NumPy, a NaN wins, and a remainder has the sign of the divisor.
FOR_ANY T maximum_(T a, T b) { return a > b || a != a ? a : b; }
FOR_ANY T minimum_(T a, T b) { return a < b || a != a ? a : b; }
FOR_ANY T left_over(T a, T b) { return a % b; }
__device__ inline float left_over(float a, float b) { return fmodf(a, b); }
__device__ inline double left_over(double a, double b) { return fmod(a, b); }
FOR_ANY T remainder_(T a, T b) {
  T r = left_over(a, b);
  return r != 0 && (r < 0) != (b < 0) ? r + b : r;
}
FOR_ANY T floor_divide_(T a, T b) { return rint(double(a - remainder_(a, b)) / double(b)); }
FOR_ANY T logaddexp_(T a, T b) {
  return maximum_(a, b) + log1p(exp(a == b ? T(0) : -abs_(a - b)));
}
"""
