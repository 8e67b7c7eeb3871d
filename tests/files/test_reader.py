import json
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from multiagent.files.reader import read
from multiagent.records.errors import ConfigError


def parse(content):
    Path("f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read(Path("f.yaml")).root.value


@pytest.mark.parametrize(
    "text", ["0123", "1e5", "0x1F", "0o17", "1_000", "+8613800000000", "2026-01-02", "12:30", "no", "yes", "on", ".nan"]
)
def test_what_looks_like_an_id_stays_as_written(text):
    assert parse(f"a: {text}") == {"a": text}


def test_plain_numbers_booleans_and_null():
    assert parse("[0, -12, 0.50, .5, 1e-5, true, False, null, ~, '7', !!str 8]") == [
        *(0, -12, 0.5, 0.5, 1e-5, True, False, None, None, "7", "8")
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_files_as_editors_save_them(encoding, newline):
    text = "---\n# 注释\na: 你好\nb: |\n  one\n  two\n---\n".replace("\n", newline)
    assert parse(text.encode(encoding)) == {"a": "你好", "b": "one\ntwo\n"}


def test_yaml_that_the_c_parser_refuses():
    assert parse("a: [tools.py:get, http://x/y]\nb: {say: Why?}") == {
        "a": ["tools.py:get", "http://x/y"],
        "b": {"say": "Why?"},
    }


def test_aliases_and_merges():
    assert parse("a: &a {x: 1, y: 2}\nb: {y: 3, <<: *a}\nc: *a")["b"] == {"x": 1, "y": 3}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(30))
CHAIN = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        pytest.param("a: 1\nb: 2\na: 3", "f.yaml:3: 'a' is given twice; the first is on line 1", id="duplicate"),
        pytest.param("a:\n\tb: 1", "f.yaml:2: .*not tabs", id="tab"),
        pytest.param("a: 1\nb: Note: this", "f.yaml:2: .*in quotes", id="colon"),
        pytest.param("```yaml\na: 1\n```", "f.yaml:1: .*Remove the ```", id="fence"),
        pytest.param("a:\xa01\nb: 2", "f.yaml:2: .*no-break spaces", id="pasted"),
        pytest.param("a: 1\nb：2\nc: 3", "f.yaml:3: .*plain colon", id="wide colon"),
        pytest.param("a: 1\n---\nb: 2", "f.yaml:3: a second YAML document", id="documents"),
        pytest.param("a: !!python/object/apply:os.getcwd []", "f.yaml:1: YAML tags", id="tag"),
        pytest.param("a: &a [*a]", "f.yaml:1: .*no finished &a", id="loop"),
        pytest.param("a: {{name}}", "f.yaml:1: a key must be plain text", id="template"),
        pytest.param("a: 1\nb: 你好吗".encode("gbk"), "f.yaml:2: .*UTF-8", id="gbk"),
        pytest.param('a: "\\ud800"', "not valid YAML", id="half a character"),
        pytest.param(BOMB, "aliases expand this past the limit", id="bomb"),
        pytest.param(CHAIN, "deeper than the limit", id="deep by alias"),
        pytest.param("[" * 100_000, "deeper than the limit", id="deep"),
        pytest.param("a: " + "x" * 1_000_000, "larger than the limit", id="large"),
    ],
)
def test_refusals(content, message):
    with pytest.raises(ConfigError, match=message):
        parse(content)


def test_a_syntax_error_does_not_quote_the_line():
    with pytest.raises(ConfigError) as error:
        parse("api_key: sk-secret: x")
    assert "sk-secret" not in str(error.value)


shared_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
scalars = st.none() | st.booleans() | st.integers(-(10**30), 10**30) | st.text()
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text("ab 1中"), inner), max_leaves=10)


@shared_folder
@given(values)
def test_json_reads_as_json(value):
    assert parse(json.dumps(value)) == value


@shared_folder
@given(st.lists(st.sampled_from([*"\n\t :-?[]{},#&*!|>'\"%\\a1", "<<: ", "%YAML 1.", "---", "&a ", "*a", "\x00"])))
def test_any_text_is_read_or_refused_with_its_file(pieces):
    try:
        parse("".join(pieces))
    except ConfigError as error:
        assert str(error).startswith("f.yaml")
