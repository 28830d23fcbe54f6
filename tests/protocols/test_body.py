import pytest

from askonce.core.errors import RequestError
from askonce.protocols.body import MOST_NESTING, loose, parse


def nested(depth):
    return b'{"a":' * depth + b"1" + b"}" * depth


@pytest.mark.parametrize(
    "field",
    [
        b'"a":1,"a":2',
        b'"a":1,"\\u0061":1',
        b'"a":[{"b":1,"b":1}]',
        b'"a":"\\ud800"',
        b'"a":1e999',
        b'"a":-1e999',
        b'"a":1e-999',
        b'"a":1e-99999999999999999999999',
        b'"a":9007199254740993.0',
        b'"a":' + b"7" * 5000,
        b'"a":NaN',
        b'"a":-Infinity',
    ],
    ids=lambda field: field[:24].decode(),
)
def test_a_body_with_no_single_meaning_bypasses_and_still_names_its_model(field):
    data = b'{"model":"m",%b}' % field
    assert parse(data) is None
    assert loose(data)["model"] == "m"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_is_left_to_the_upstream(encoding):
    data = '{"model":"m"}'.encode(encoding)
    assert parse(data) is None
    assert loose(data) == {"model": "m"}


def test_a_loosely_read_model_can_be_logged():
    assert loose(b'{"model":"m\\ud800"}')["model"].encode() == b"m?"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"a":1,}', "line 1 column"),
        (b'{"a":1} x', "Extra data"),
        (b'{"a":"\xff"}', "utf-8"),
        (b'{"a":1,"a":2', "not valid JSON"),
        (b"[]", "JSON object"),
        (b"NaN", "JSON object"),
        (nested(MOST_NESTING + 1), f"{MOST_NESTING} levels"),
        (b"[" * 5_000_000, f"{MOST_NESTING} levels"),
        (b'{"a":NaN,"b":' + b"[" * 5_000_000, f"{MOST_NESTING} levels"),
    ],
    ids=lambda value: repr(value)[:20],
)
def test_bad_json_is_refused_with_its_cause(data, cause):
    with pytest.raises(RequestError, match=cause) as refusal:
        parse(data)
    assert refusal.value.status == 400


def test_ordinary_numbers_and_nesting_are_read():
    assert parse(nested(MOST_NESTING))
    data = b'{"a":[0.00,-0.0,0.80000000000000004,1e21,123456789012345678901234567890]}'
    assert parse(data) == {"a": [0, 0, 0.8, 1e21, 123456789012345678901234567890]}
