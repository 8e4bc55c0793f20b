"""YAML as editors save it, and the limits on input."""

import pytest

from rendopt import InputError, limits
from rendopt.config.yaml_text import dump, parse

TEXT = "# modèle\nobjects:\n  a: {scale: 1e-3}\n\n  b:\n    mesh: é.obj\nsteps: 3\n"
DATA = {"objects": {"a": {"scale": 0.001}, "b": {"mesh": "é.obj"}}, "steps": 3}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        (": ", ":\t"),
        ("\n", "\t\n"),
        ("# ", "\t# "),
        ("\n", " \t# a\n"),
    ],
)
def test_editors_do_not_change_data_or_lines(encoding, old, new):
    data, origins = parse(TEXT.replace(old, new).encode(encoding), "a")
    assert (data, origins["steps",]) == (DATA, "a:7")


def test_text_that_looks_like_a_number_stays_text():
    data = {"a": ["1e-3", 1e-3, 1e-30, "010", "no", "1:30"]}
    assert parse(dump(data), "a")[0] == data


def doubling(form):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{k + 1}: &a{k + 1} {form.replace('?', f'*a{k}')}\n" for k in range(70)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.replace("    mesh", "\tmesh"), "a:6: .* indented with a tab; use spaces"),
        (TEXT.replace("  a:", "\ta:"), "a:3: .* indented with a tab; use spaces"),
        (TEXT.replace("  b", "\xa0\xa0b"), "a:5: a non-breaking or wide space"),
        (TEXT.replace("steps: ", "steps:\xa0"), "a:7: a non-breaking or wide space"),
        (TEXT.encode("cp1252"), "a:1: .* save the file as UTF-8"),
        ("[" * 65 + "]" * 65, "a:1: nested deeper than the limit of 64"),
        ("[" * 100_000, "a:1: .*nest"),
        (doubling("[?]"), "nested deeper than the limit of 64"),
        (doubling("[?, ?]"), r"a:\d+: more values than the limit of 2,000,000"),
        (doubling("{<<: [?, ?]}"), r"a:\d+: more values than the limit of 2,000,000"),
        ("#" * (limits.YAML_BYTES + 1), "a: longer than the limit of 16,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_text_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        parse(text, "a")


def test_a_render_has_a_limit_on_samples():
    limits.check_samples(100, 1920, 1080, 16)
    with pytest.raises(InputError, match=r"1000 views of 1920x1080, 16 a pixel\) are more than"):
        limits.check_samples(1000, 1920, 1080, 16)
    with pytest.raises(InputError, match=r"pixels \(50000x50000\) are more than"):
        limits.check_samples(1, 50_000, 50_000, 1)
