"""YAML text to plain data with the line of each key, and back."""

import json
import re
from typing import Any

import yaml
from yaml.composer import Composer

from .. import limits
from ..errors import InputError

Keys = tuple[str | int, ...]
_TOO_DEEP = f"nested deeper than the limit of {limits.YAML_DEPTH} levels"


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML that is past a limit."""


class _Loader(Composer, yaml.CSafeLoader):
    """Reads numbers as YAML 1.2 does: `1e-3` is one, `010` is ten, and `1:30` is text.

    LibYAML parses, since it allows tabs between words. Nodes are put together here, to be counted.
    """

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        Composer.__init__(self)
        self._depth = self._count = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        before = self._count
        self._depth += 1
        if self._depth > limits.YAML_DEPTH:
            raise _Refused(problem=_TOO_DEEP, problem_mark=event.start_mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._count += 1
            if event.anchor is not None:
                self._sizes[node] = self._count - before
        elif node in self._sizes:
            self._count += self._sizes[node]
        else:
            raise yaml.YAMLError(f"the alias *{event.anchor} stands inside its own anchor")
        if self._count > limits.YAML_VALUES:
            problem = (
                f"more values than the limit of {limits.YAML_VALUES:,}, with aliases written out"
            )
            raise _Refused(problem=problem, problem_mark=event.start_mark)
        return node


_Loader.yaml_implicit_resolvers = {
    first: [pair for pair in resolvers if not pair[0].endswith((":int", ":float", ":timestamp"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in {
    "int": r"[-+]?\d[\d_]*$",
    "float": r"[-+]?((\d[\d_]*\.?\d*|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$",
}.items():
    _Loader.add_implicit_resolver(
        f"tag:yaml.org,2002:{_tag}", re.compile(_pattern), "-+.0123456789"
    )
_Loader.add_constructor("tag:yaml.org,2002:int", lambda _, node: int(node.value.replace("_", "")))


class _Dumper(yaml.SafeDumper):
    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    def ignore_aliases(self, data: Any) -> bool:
        return True


def dump(data: Any) -> str:
    return yaml.dump(
        data, None, _Dumper, default_flow_style=None, allow_unicode=True, sort_keys=False
    )


def parse(text: str | bytes, name: str, numbered: bool = True) -> tuple[Any, dict[Keys, str]]:
    """The data, and where each key stands: `name`, with the line if `numbered`.

    Keys are always text, and may not repeat.
    """
    origins: dict[Keys, str] = {(): name}

    def place(mark: Any) -> str:
        return f"{name}:{mark.line + 1}" if numbered and mark else name

    def build(node: yaml.Node, keys: Keys) -> Any:
        if len(keys) > limits.YAML_DEPTH:
            raise _Refused(problem=_TOO_DEEP, problem_mark=node.start_mark)
        if isinstance(node, yaml.ScalarNode) or node.tag not in loader.yaml_constructors:
            return loader.construct_object(node)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                if isinstance(item, yaml.MappingNode):
                    origins[*keys, index] = place(item.start_mark)
            return [build(item, (*keys, index)) for index, item in enumerate(node.value)]
        built: dict[str, Any] = {}
        inherited: dict[str, Any] = {}
        for key, value in node.value:
            here = place(key.start_mark)
            if not isinstance(key, yaml.ScalarNode):
                raise InputError(f"{here}: a key must be a plain name")
            if key.value in built:
                first = origins[*keys, key.value]
                raise InputError(f"{here}: duplicate key '{key.value}', first at {first}")
            if key.value == "<<":
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    inherited = build(source, keys) | inherited
            else:
                origins[*keys, key.value] = here
                built[key.value] = build(value, (*keys, key.value))
        return inherited | built

    text = _decoded(text, name)
    try:
        # LibYAML takes a tab on an empty line, or before a comment, for indentation.
        loader = _Loader(re.sub(r"(?m)^ *\t[ \t]*(?=#|$)", "", text))
        root = loader.get_single_node()
        return None if root is None else build(root, ()), origins
    except InputError:
        raise
    except _Refused as error:
        raise InputError(f"{place(error.problem_mark)}: {error.problem}") from error
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        line = text.split("\n")[mark.line :][:1] if mark else []
        tabbed = line and re.match(r"[ -]*\t", line[0])
        problem = "the line is indented with a tab; use spaces" if tabbed else error.problem
        raise InputError(f"{place(mark)}: not valid YAML: {problem}") from error
    except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from error


def _decoded(text: str | bytes, name: str) -> str:
    if len(text) > limits.YAML_BYTES:
        raise InputError(f"{name}: longer than the limit of {limits.YAML_BYTES:,} bytes")
    try:
        text = text if isinstance(text, str) else text.decode(json.detect_encoding(text))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}:{line}: not valid YAML: save the file as UTF-8") from error
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if found := re.search(r"(?m)^ *(?:-|(?:- )?[\w.]+:)?[\xa0\u3000][^\S\n]*\S", text):
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(f"{name}:{line}: a non-breaking or wide space stands for a plain one")
    return text
