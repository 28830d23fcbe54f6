"""Plans that are remembered."""

import json

import pytest

from askonce.proxy import planner as planning
from askonce.proxy.http import Request
from askonce.settings.loading import load_settings


@pytest.mark.parametrize("letters", [10, 10_000])
def test_a_body_with_another_ones_checksum_gets_a_plan_of_its_own(monkeypatch, tmp_path, letters):
    monkeypatch.setattr(planning, "xxh3_64_intdigest", lambda body: 1)
    planner = planning.Planner(load_settings(None, {"data_dir": str(tmp_path)}, {}), {})

    def plan(letter):
        body = {"model": "m", "temperature": 0, "messages": [{"role": "user", "content": letter * letters}]}
        data = json.dumps(body).encode()
        return planner.plan_quickly(
            Request("POST", "/v1/chat/completions", b"", [], data, origin="http://up")
        )

    plan("a")
    remembered = plan("a")
    assert plan("a") is remembered
    assert plan("b").cache_requests[0].key != remembered.cache_requests[0].key
    assert plan("a").cache_requests == remembered.cache_requests
