"""The templates that one room writes and another has to recognise."""

from autojit._trace.exprs import fields

ITEM = "{0}[{1}]"
MEMBER = "{1}({0})"  # with a slot's `__get__`, or another getter
APPEND = "{0} += {1}"

SAME = "{0} is {1}"
EQUAL = "{0} is {1} or {2}({0}, {1})"
SAME_VALUE = "type({0}) is {2} and {0} == {1}"
LACKS = "{1} not in {0}"
HAS_KEYS = "[*{0}] == {1}"
HAS_AVAL = "{0}.aval == {1}"
IS_ARRAY = f"(type({{0}}) is {{2}} or isinstance({{0}}, {{3}})) and {HAS_AVAL}"


def distinct(count: int) -> str:
    """The template of a guard that `count` objects are all different objects."""
    return f"len({{{{*map(id, ({fields(count)}))}}}}) == {count}"
