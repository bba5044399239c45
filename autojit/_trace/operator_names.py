"""Python's operators, by the names of their syntax nodes, and the source text of each."""

from __future__ import annotations

SELECT = "{1} if {0} else {2}"

ARITHMETIC = {
    "Add": "+", "Sub": "-", "Mult": "*", "Div": "/", "FloorDiv": "//", "Mod": "%", "Pow": "**",
    "MatMult": "@", "LShift": "<<", "RShift": ">>", "BitAnd": "&", "BitOr": "|", "BitXor": "^",
}  # fmt: skip

COMPARISONS = {"Eq": "==", "NotEq": "!=", "Lt": "<", "LtE": "<=", "Gt": ">", "GtE": ">="}

TEMPLATES = {
    **{name: f"{{0}} {sign} {{1}}" for name, sign in (ARITHMETIC | COMPARISONS).items()},
    "USub": "-{0}", "UAdd": "+{0}", "Invert": "~{0}", "Not": "not {0}", "Bool": "bool({0})",
    "Select": SELECT, "Abs": "abs({0})", "Min": "min({0}, {1})", "Max": "max({0}, {1})",
}  # fmt: skip

NAMES = {template: name for name, template in TEMPLATES.items()}

DUNDERS = {
    "Add": "add", "Sub": "sub", "Mult": "mul", "Div": "truediv", "FloorDiv": "floordiv",
    "Mod": "mod", "Pow": "pow", "MatMult": "matmul", "LShift": "lshift", "RShift": "rshift",
    "BitAnd": "and", "BitOr": "or", "BitXor": "xor", "Eq": "eq", "NotEq": "ne", "Lt": "lt",
    "LtE": "le", "Gt": "gt", "GtE": "ge", "USub": "neg", "UAdd": "pos", "Invert": "invert",
    "Abs": "abs",
}  # fmt: skip
