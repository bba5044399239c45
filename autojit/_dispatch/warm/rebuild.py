"""Source lines that rebuild a call's result, and the values that it writes, around its outputs."""

from collections.abc import Callable, Sequence
from typing import Any

from autojit._objects import adapters
from autojit._objects.export import KEPT
from autojit._objects.graphdefs import Const, Graphdef, Leaf, Node, within
from autojit._trace.exprs import Writer
from autojit._trace.sentinels import UNBOUND

_DEPTH = 50  # Anything deeper, and so any cycle, is left to the graphdef's own builder.


class Rebuilder:
    """Writes source that builds values from their graphdefs.

    `leaf` gives the source for one leaf, and `leaves` is the source for them all.
    """

    def __init__(self, writer: Writer, leaf: Callable[[int], str], leaves: str) -> None:
        self.writer, self.leaf, self.leaves = writer, leaf, leaves
        self.lines: list[str] = []
        self._names: dict[Node, str] = {}
        self._fixed: dict[Node, bool] = {}

    def values(self, forms: Sequence[Graphdef], builders: Sequence[Any]) -> list[str]:
        """The source for each graphdef, which is valid after `self.lines`."""
        texts = [self.text(form) if self._is_fixed(form) else "" for form in forms]
        rest = [i for i, text in enumerate(texts) if not text]
        if rest:
            made = [
                n for n in within(forms[i] for i in rest) if type(n) is Node and n in self._names
            ]
            memo = ", ".join(f"{self.writer.constant(node)}: {self._names[node]}" for node in made)
            self.lines.append(f"leaves, memo = {self.leaves}, {{{memo}}}")
        for i in rest:
            self.lines.append(f"w{i} = {self.writer.constant(builders[i])}(leaves, memo)")
            texts[i] = f"w{i}"
        return texts

    def _is_fixed(self, form: Graphdef, depth: int = 0) -> bool:
        """Whether a graphdef has one structure whatever the outputs are."""
        if not isinstance(form, Node):
            return type(form) is not Const or form.value is not UNBOUND or not depth
        if form not in self._fixed:
            self._fixed[form] = False
            self._fixed[form] = (
                depth < _DEPTH
                and (
                    form.kind is KEPT or isinstance(form.kind, adapters.Container | adapters.Object)
                )
                and all(self._is_fixed(part, depth + 1) for pair in form.children for part in pair)
            )
        return self._fixed[form]

    def text(self, form: Graphdef) -> str:
        """The source for a graphdef of fixed structure. The lines that it needs join `lines`."""
        if isinstance(form, Leaf):
            return self.leaf(form.index)
        if isinstance(form, Const):
            return self.writer.constant(form.value)
        if form not in self._names:
            self._build(form)
        return self._names[form]

    def _build(self, node: Node) -> None:
        adapter, meta, constant = node.kind, node.meta, self.writer.constant
        values = [self.text(value) for _, value in node.children]
        listed = "".join(f"{value}, " for value in values)
        after = ""
        if adapter is KEPT:
            made = "{} if {} else {}".format(*values)
        elif meta is list:
            made = f"[{listed}]"
        elif meta is tuple:
            made = f"({listed})"
        elif adapter is adapters.TUPLE and not meta.__dictoffset__:
            made = f"{constant(tuple.__new__)}({constant(meta)}, ({listed}))"
        else:
            keys = [self.text(key) for key, _ in node.children]
            made = f"{{{', '.join(map('{}: {}'.format, keys, values))}}}"
            if isinstance(adapter, adapters.Object) and adapter.has_dict and not adapter.members:
                made, after = f"{constant(adapter.blank)}({constant(meta)})", made
            elif meta is not dict:
                made = f"{constant(adapter.create)}({constant(meta)}, {made})"
        self._names[node] = name = f"b{len(self._names)}"
        self.lines.append(f"{name} = {made}")
        if after:
            self.lines.append(f"{constant(adapters.attributes)}({name}).update({after})")
