"""YAML text to plain data with the line of each key, and back."""

import re
from typing import Any

import yaml

from ..errors import InputError

Keys = tuple[str | int, ...]


class _Loader(yaml.SafeLoader):
    """Reads numbers as YAML 1.2 does: `1e-3` is one, `010` is ten, and `1:30` is text."""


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

    try:
        loader = _Loader(text)
        root = loader.get_single_node()
        return None if root is None else build(root, ()), origins
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{place(error.problem_mark)}: not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{name}: not valid YAML: {str(error).splitlines()[0]}") from error
