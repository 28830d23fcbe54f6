"""A call's key covers the variables that the function reads and the project's code that it reaches."""

import importlib
import itertools
import logging
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from askonce import last_outcome

CONFIG = """
    PROMPT = "old"
    def shout(text): return text + SUFFIX
    SUFFIX = " old"
"""


@pytest.fixture
def run_program(tmp_path, cache, monkeypatch):
    """Imports a program afresh, as a restart would. Its module `config` has `old` replaced too."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.syspath_prepend(tmp_path)

    def forget():
        for name in ("program", "config"):
            sys.modules.pop(name, None)

    def run_program(source, word="old"):
        for name, text in (("program", source), ("config", CONFIG)):
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text).replace("old", word))
        forget()
        importlib.invalidate_caches()
        spec = importlib.util.find_spec("program")
        program = sys.modules["program"] = importlib.util.module_from_spec(spec)
        program.cache, program.memoize = cache, cache.memoize
        spec.loader.exec_module(program)
        return program

    yield run_program
    forget()


def ask(program):
    return str(program.ask()), str(last_outcome().result)


ASK = "\n@memoize\ndef ask(): return "
EDITS = {
    "global": f"PROMPT = 'old'{ASK}PROMPT",
    "defined below": f"{ASK}PROMPT\nPROMPT = 'old'",
    "nested data": f"P = {{'a': [('x', {{'old'}})]}}{ASK}str(P)",
    "comprehension": f"P = 'old'{ASK}[P for _ in 'a']",
    "helper": f"def helper(): return 'old'{ASK}helper()",
    "helper's default": f"def helper(word='old'): return word{ASK}helper()",
    "helper of a helper": f"P = 'old'\ndef b(): return P\ndef a(): return b(){ASK}a()",
    "recursion": f"def a(n): return b(n - 1) if n else 'old'\ndef b(n): return a(n){ASK}a(3)",
    "table of helpers": f"TOOLS = {{'a': lambda: 'old'}}{ASK}TOOLS['a']()",
    "closure": f"def make(word): return lambda: word\nhelper = make('old'){ASK}helper()",
    "partial": f"import functools\nhelper = functools.partial(str, 'old'){ASK}helper()",
    "lru_cache": f"import functools\n@functools.cache\ndef helper(): return 'old'{ASK}helper()",
    "singledispatch": "import functools\n@functools.singledispatch\ndef show(x): pass\n"
    f"@show.register\ndef _(x: int): return 'old'{ASK}show(1)",
    "module attribute": f"import config{ASK}config.PROMPT",
    "imported name": f"from config import PROMPT{ASK}PROMPT",
    "helper in another module": f"from config import shout{ASK}shout('')",
    "import inside": "@memoize\ndef ask():\n    from config import shout\n    return shout('')",
    "computed attribute": f"import config{ASK}getattr(config, 'prompt'.upper())",
    "globals()": f"P = 'old'{ASK}globals()['P']",
    "class constant": f"class A:\n    P = 'old'{ASK}A.P",
    "format field": f"class A:\n    P = 'old'{ASK}'{{a.P}}'.format(a=A)",
    "format field in a table": f"import config\nT = ['{{0.PROMPT!r:>9}}']{ASK}T[0].format(config)",
    "import_module": f"import importlib{ASK}importlib.import_module('config').PROMPT",
    "bare import_module": f"from importlib import import_module{ASK}import_module('config').shout('')",
    "subclass": f"class A: pass\nclass B(A):\n    def p(self): return 'old'{ASK}A.__subclasses__()[0]().p()",
    "itemgetter": f"import operator\nP = operator.itemgetter('old'){ASK}repr(P)",
    "attrgetter": f"import config, operator\nP = operator.attrgetter('PROMPT'){ASK}P(config)",
    "buffer": f"import io\nP = io.StringIO('old'){ASK}P.getvalue()",
    "inherited method": f"class A:\n    def p(self): return 'old'\nclass B(A): pass{ASK}B().p()",
    "property": f"class A:\n    @property\n    def p(self): return 'old'\na = A(){ASK}a.p",
    "instance": f"class A:\n    def __init__(self, p): self.p = p\na = A('old'){ASK}a.p",
    "__str__": f"class A:\n    def __str__(self): return 'old'{ASK}f'{{A()}}'",
    "enum": f"import enum\nclass P(enum.Enum):\n    A = 'old'{ASK}[p.value for p in P]",
    "dataclass": "import dataclasses\n@dataclasses.dataclass\nclass S:\n    p: str\n"
    f"s = S('old'){ASK}dataclasses.asdict(s)",
    "schema": "import pydantic\nclass S(pydantic.BaseModel):\n    p: str = pydantic.Field(description='old')"
    f"{ASK}S.model_json_schema()",
    "arguments": f"import argparse\nARGS = argparse.Namespace(p='old'){ASK}vars(ARGS)",
    "template": f"import string\nT = string.Template('old'){ASK}T.substitute()",
    "jinja": f"import jinja2\nT = jinja2.Template('old'){ASK}T.render()",
    "pattern": f"import re\nP = re.compile('old'){ASK}P.findall('o' + 'ld new')",
    "array": f"import numpy\nA = numpy.array(['old']){ASK}A.tolist()",
    "environment": f"import os\nos.environ['WORD_OF_TEST'] = 'old'{ASK}os.getenv('WORD_OF_TEST')",
    "langchain prompt": "from langchain_core.prompts import ChatPromptTemplate\n"
    f"P = ChatPromptTemplate([('system', 'old')]){ASK}P.format()",
    "client": "import openai, httpx2\nc = openai.OpenAI(api_key='k', base_url='http://127.0.0.1/old',"
    f" http_client=httpx2.Client(verify=False)){ASK}str(c.base_url)",
    "method of self": "class A:\n    P = 'old'\n    def __cache_key__(self): return 1\n"
    "    def p(self): return self.P\n    @memoize\n    def ask(self): return self.p()\nask = A().ask",
    "method of an ignored self": "class A:\n    def p(self): return 'old'\n"
    "    @memoize(ignore=['self'])\n    def ask(self): return self.p()\nask = A().ask",
    "function as an argument": "P = 'old'\ncall = memoize(lambda f: f())\ndef ask(): return call(lambda: P)",
    "inner memoized": f"P = 'old'\n@memoize\ndef inner(): return P{ASK}inner()",
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_is_a_miss_and_a_restart_is_not(run_program, monkeypatch, edit):
    monkeypatch.setenv("WORD_OF_TEST", "")
    first, again, edited = [ask(run_program(EDITS[edit], word)) for word in ("old", "old", "new")]
    assert (first[1], again) == ("miss", (first[0], "hit"))
    assert edited == (first[0].replace("old", "new"), "miss")


def test_an_inner_version_reaches_the_callers(run_program):
    source = f"@memoize(version='old')\ndef inner(): return 1\ndef helper(): return inner(){ASK}helper()"
    assert [ask(run_program(source, word))[1] for word in ("old", "old", "new")] == ["miss", "hit", "miss"]


def test_an_edit_to_what_is_not_used_keeps_the_results(run_program):
    source = f"import config\nP = 'old'\nclass A:\n    Q = 1\n    def other(self): return 'old'{ASK}A.Q"
    assert [ask(run_program(source, word))[1] for word in ("old", "new")] == ["miss", "hit"]


CHANGES = {
    "rebound": (f"P = 'a'{ASK}P", "P = 'b'"),
    "item": (f"P = {{'k': 'a'}}{ASK}P['k']", "P['k'] = 'b'"),
    "deep item": (f"P = {{'k': [['a']]}}{ASK}str(P)", "P['k'][0].append('b')"),
    "item's type": (f"P = {{'k': 1}}{ASK}str(P)", "P['k'] = True"),
    "type among many": (f"P = [1] * 500{ASK}str(P)", "P[400] = True"),
    "type in a set": (f"P = {{1}}{ASK}str(P)", "P.clear(); P.add(1.0)"),
    "order among many": (f"P = dict.fromkeys(map(str, range(500)), ''){ASK}str(P)", "P['7'] = P.pop('7')"),
    "order in a new item": (f"P = [{{'a': 1, 'b': 1}}] * 99{ASK}str(P)", "P[50] = {'b': 1, 'a': 1}"),
    "order": (f"P = {{'a': 1, 'b': 1}}{ASK}str(P)", "P['a'] = P.pop('a')"),
    "long list": (f"P = list(range(500)){ASK}P[400]", "P[400] = 0"),
    "set": (f"P = {{1}}{ASK}len(P)", "P.add(2)"),
    "module attribute": (f"import config{ASK}config.shout('')", "config.SUFFIX = 'b'"),
    "patched helper": (f"import config{ASK}config.shout('')", "config.shout = lambda text: 'b'"),
    "reloaded code": (f"def helper(): return 'a'{ASK}helper()", "helper.__code__ = (lambda: 'b').__code__"),
    "buffer": (f"import io\nP = io.StringIO(){ASK}P.getvalue()", "P.write('b')"),
    "new subclass": (f"class A: pass{ASK}len(A.__subclasses__())", "class B(A): pass"),
    "shadowed builtin": (f"{ASK}max(1, 2)", "max = min"),
    "class constant": (f"class A:\n    P = 'a'\na = A(){ASK}a.P", "A.P = 'b'"),
    "new attribute": (f"class A:\n    P = 'a'\na = A(){ASK}a.P", "a.P = 'b'"),
    "deleted attribute": (f"class A:\n    P = 'a'\na = A()\na.P = 'b'{ASK}a.P", "del a.P"),
    "attribute's type": (f"class A: pass\na = A()\na.p = 1{ASK}str(a.p)", "a.p = True"),
    "attribute that no code could spell": (
        "import types\nnames = ['in', 'a b', chr(0xFB01), 'fi']\n"
        f"s = types.SimpleNamespace(**dict.fromkeys(names, 1)){ASK}str(s)",
        "vars(s)[chr(0xFB01)] = 2",
    ),
    "last of many objects": (
        f"class A: pass\nP = [A() for _ in range(500)]\nfor a in P: a.p = 'a'{ASK}P[-1].p",
        "P[-1].p = 'b'",
    ),
    "model": (
        f"import pydantic\nclass S(pydantic.BaseModel):\n    p: str\ns = S(p='a'){ASK}s.p",
        "s.p = 'b'",
    ),
    "array": (f"import numpy\nA = numpy.zeros(9){ASK}A.tolist()", "A[4] = 1"),
    "context variable": (f"import contextvars\nV = contextvars.ContextVar('v'){ASK}V.get('a')", "V.set('b')"),
    "opaque object": (f"import io\nF = io.StringIO('a'){ASK}F.getvalue()", "F = io.StringIO('b')"),
    "captured list": ("def make(p): return memoize(lambda: p[0])\nP = ['a']\nask = make(P)", "P[0] = 'b'"),
    "own argument": (
        "class A:\n    P = 'a'\n    def __cache_key__(self): return 1\n"
        "    @memoize\n    def ask(self): return self.P\nask = A().ask",
        "A.P = 'b'",
    ),
    "set on first use": (
        "P = None\n@memoize\ndef ask():\n    global P\n    P = P or 'a'\n    return P",
        "P = 'b'",
    ),
    "beside a counter": (
        "P = {'calls': 0, 'k': 'a'}\n@memoize\ndef ask():\n    P['calls'] += 1\n    return P['k']",
        "P['k'] = 'b'",
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_while_the_program_runs_is_a_miss(run_program, change):
    source, statement = CHANGES[change]
    program = run_program(source)
    first, again = ask(program), ask(program)
    exec(statement, vars(program))
    changed, repeated = ask(program), ask(program)
    assert [first[1], again[1], changed[1], repeated[1]] == ["miss", "hit", "miss", "hit"]
    assert changed[0] != first[0]


@pytest.mark.parametrize(
    ("start", "body"),
    [
        ("calls = []", "calls.append(n); return n"),
        ("calls = []", "calls.append(n); return len(calls)"),
        ("calls = 0", "global calls; calls += 1; return calls"),
        ("calls = {'n': 0}", "calls['n'] += 1; return calls['n']"),
        ("calls = {}", "calls[n] = calls.get(n, 0) + 1; return calls[n]"),
        ("class A:\n    calls = 0\na = A()", "a.calls += 1; return a.calls"),
        ("import types\na = types.SimpleNamespace(calls=[], p=1)", "a.calls.append(n); return a.p"),
        ("import itertools\nnumbers = itertools.count()", "return next(numbers)"),
        ("import io\nclient = None", "global client; client = client or io.StringIO(); return n"),
        ("from unittest.mock import Mock\nmodel = Mock(return_value=1)", "return model(n)"),
        (
            "import functools\nclass A:\n    @functools.cached_property\n    def p(self): return 1\na = A()",
            "return a.p",
        ),
    ],
)
def test_a_functions_own_bookkeeping_costs_no_hits(run_program, start, body):
    source = f"{start}\n@memoize\ndef one(n): {body}\n@memoize\ndef other(n): {body}"
    program, results = run_program(source), []
    for function, n in 2 * list(itertools.product((program.one, program.other), (1, 2))):
        function(n)
        results.append(last_outcome().result)
    run_program(source).one(2)
    assert [*results, last_outcome().result] == ["miss"] * 4 + ["hit"] * 5


def test_a_history_that_the_function_extends_is_never_replayed(run_program, caplog):
    program = run_program("said = []\n@memoize\ndef ask():\n    said.append('a')\n    return ''.join(said)")
    with caplog.at_level(logging.WARNING, "askonce"):
        assert [program.ask() for _ in "123"] == ["a", "aa", "aaa"]
    assert last_outcome().unstored == "changed"
    assert caplog.text.count("ignore_globals=['said']") == 1


def test_a_result_is_not_stored_if_another_thread_changed_its_prompt_meanwhile(run_program):
    program = run_program("P = ['a']\n@memoize\ndef ask():\n    began.set()\n    go.wait()\n    return P[0]")
    program.began, program.go = threading.Event(), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(program.ask)
        program.began.wait()
        program.P[0] = "b"
        program.go.set()
        assert running.result() == "b"
    program.P[0] = "a"
    assert program.ask() == "a"


def test_ignored_globals_are_left_to_dependencies_also_for_callers(run_program):
    source = f"DOCS = {{1: 'a'}}\n@memoize(ignore_globals=['DOCS'])\ndef find(): return DOCS[1]{ASK}find()"
    program = run_program(source)
    ask(program)
    program.DOCS[2] = "b"
    assert ask(program) == ("a", "hit")


def test_a_module_that_a_branch_would_import_is_not_imported_early(run_program):
    source = "@memoize\ndef ask(wanted):\n    if wanted:\n        import config\n        return config.PROMPT"
    assert run_program(source).ask(False) is None and "config" not in sys.modules
    for word in ("old", "new"):
        program = run_program(source, word)
        assert [program.ask(True) for _ in "123"] == [word] * 3 and last_outcome().result == "hit"


def notebook(cache, word, **names):
    namespace = {"__name__": "__main__", "cache": cache, **names}
    exec(f"import io\nindex = io.StringIO({word!r})", namespace)
    exec("@cache.memoize\ndef ask(): return index.getvalue()", namespace)
    return namespace["ask"](), last_outcome().result


def test_notebooks_keep_their_own_results(cache, monkeypatch):
    monkeypatch.delenv("JPY_SESSION_NAME", raising=False)
    named = [notebook(cache, word, __session__=f"{word}.ipynb") for word in "aba"]
    assert named == [("a", "miss"), ("b", "miss"), ("a", "hit")]
    assert [notebook(cache, word) for word in "cd"] == [("c", "miss"), ("d", "miss")]


def test_projects_under_one_data_folder_variable_keep_their_own_results(tmp_path, monkeypatch):
    monkeypatch.setenv("ASKONCE_DATA_DIR", str(tmp_path / "data"))
    source = (
        "from askonce import Cache\nimport pathlib\nwith Cache() as cache:\n"
        "    read = lambda: pathlib.Path(word).read_text()\n"
        "    found = [cache.memoize(read)(), cache.get_or_compute('key', read)]"
    )
    for project in ("one", "other"):
        (tmp_path / "word").write_text(project)
        namespace = {"__name__": "app", "__file__": str(tmp_path / project / "app.py")}
        namespace["word"] = str(tmp_path / "word")
        exec(source, namespace)
        assert namespace["found"] == [project] * 2
