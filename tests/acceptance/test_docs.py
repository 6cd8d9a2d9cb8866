"""Every example in docs/ and the READMEs, by the tag on its fence.

python       runs, in order and in one namespace a page, in a folder made by `rowcall init`
             that also has photo.png. A fake answers for every model, and stands in for any
             broker. `await` works at the top level.
python other is for another tool, and is not run
yaml         loads as a job, laid over a minimal one
yaml other   parses
sh           has each of its `rowcall` commands parsed

The pages' links and the architecture page are held to the code too.
"""

import ast
import asyncio
import inspect
import io
import re
import shlex
import sys
import textwrap
import tomllib
from functools import cache
from itertools import groupby
from pathlib import Path
from types import ModuleType

import click
import polars as pl
import pytest
from PIL import Image
from ruamel.yaml import YAML

import rowcall
from rowcall import providers, testing
from rowcall.cli import main
from rowcall.job import JobFile
from rowcall.runner import backends_for
from testbed.fake import FakeProvider

CHECKOUT = Path(__file__).resolve().parents[2]
PAGES = [
    CHECKOUT / "README.md",
    *sorted(CHECKOUT.glob("docs/**/*.md")),
    *sorted(CHECKOUT.glob("configs/**/README.md")),
]
LIBRARY = CHECKOUT / "pipeline" / "rowcall"
ARCHITECTURE = CHECKOUT / "docs" / "architecture.md"
FENCED = re.compile(r"^( *)```([^\n]*)\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
SEPARATORS = ("&&", "||", "|", "&", ";", ">", ">>", "<")
MINIMAL_JOB = {"input": "in.parquet", "output": "out", "model": "ollama/m", "prompt": "{{ text }}"}


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def blocks(page, *tags):
    """The line number and the text of each."""
    text = page.read_text()
    return [
        (text.count("\n", 0, found.start(3)) + 1, re.sub(f"(?m)^{found[1]}", "", found[3]))
        for found in FENCED.finditer(text)
        if found[2].strip() in tags
    ]


def examples(*tags):
    return [
        pytest.param(text, id=f"{name_of(page)}:{line}")
        for page in PAGES
        for line, text in blocks(page, *tags)
    ]


def commands(script):
    """The arguments of each `rowcall` command in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        if "rowcall" not in line:
            continue
        lexer = shlex.shlex(line, posix=True, punctuation_chars="&|;<>")
        lexer.whitespace_split = True
        for _, group in groupby(lexer, lambda word: word in SEPARATORS):
            words = list(group)
            start = next((n for n, word in enumerate(words) if Path(word).name == "rowcall"), None)
            if start is not None and all(
                re.fullmatch(r"\w+=.*|uv|run|\$", w) for w in words[:start]
            ):
                yield words[start + 1 :]


def parse(arguments):
    name, command, context = "rowcall", main, None
    while True:
        try:
            context = command.make_context(name, list(arguments), parent=context)
        except click.exceptions.Exit:  # --help or --version
            return
        if not isinstance(command, click.Group):
            return
        arguments = arguments[next(n for n, word in enumerate(arguments) if word[0] != "-") :]
        name, command, arguments = command.resolve_command(context, arguments)


@pytest.mark.parametrize("script", examples("sh", "bash", "shell"))
def test_commands_parse(script, monkeypatch):
    for name, value in re.findall(r"\b(ROWCALL_\w+)=(\S+)", script):
        monkeypatch.setenv(name, value)
    for arguments in commands(script):
        parse(arguments)


def test_a_wrong_command_would_be_caught():
    found = list(commands("X=1 uv run rowcall init a && .venv/bin/rowcall run j --nope > f # x"))
    assert found == [["init", "a"], ["run", "j", "--nope"]]
    with pytest.raises(click.NoSuchOption):
        parse(found[1])


@pytest.mark.parametrize("text", examples("yaml"))
def test_jobs_load(text, tmp_path):
    lacking = [f"{k}: '{v}'\n" for k, v in MINIMAL_JOB.items() if not re.search(f"(?m)^{k}:", text)]
    (tmp_path / "job.yaml").write_text(text + "".join(lacking))
    JobFile(tmp_path / "job.yaml").job()


def test_other_yaml_parses():
    for page in PAGES:
        for _, text in blocks(page, "yaml other"):
            assert list(YAML(typ="safe").load_all(text))


@pytest.fixture
def stage(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    main(["init", "."], standalone_mode=False)
    Image.new("RGB", (8, 8)).save("photo.png")
    monkeypatch.setattr("sys.stdin", io.StringIO("Hello\n"))
    monkeypatch.setattr(
        "rowcall.runner.backends_for", lambda job, _, **options: backends_for(job, **options)
    )
    job = Path("job.yaml")  # its embedded model would be downloaded
    served = "model: ollama/qwen3\nprobabilities: true"
    job.write_text(job.read_text().replace("model: local/minilm", served))
    with FakeProvider() as vendor:

        def urls(model):
            wire = "ollama" if model.provider == "ollama" else "chat"
            return [] if model.provider in ("local", "fake") else [vendor.model(wire)["base_url"]]

        monkeypatch.setattr(providers.Model, "urls", property(urls))
        yield vendor


@pytest.mark.filterwarnings("error::rowcall.FailedRows")
@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=name_of)
def test_python_runs(page, stage, monkeypatch):
    words = page.read_text()
    for variable in re.findall(r"\w+_API_KEY", words):
        monkeypatch.setenv(variable, "sk-example")
    named = set(re.findall(r'"(?:openai|ollama|anthropic)/([^"]+)"', words))
    listed = [*stage.pages["/v1/models"]["data"], *({"id": name} for name in named)]
    stage.pages["/v1/models"] = {"data": listed}
    stage.pages["/api/tags"] = {"models": [{"name": name} for name in named]}
    monkeypatch.setitem(sys.modules, "example", module := ModuleType("example"))
    for line, text in blocks(page, "python"):
        source = "\n" * (line - 1) + text  # so that a traceback points into the page
        code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        if inspect.iscoroutine(outcome := eval(code, vars(module))):
            asyncio.run(outcome)


def help_examples():
    """The examples in the docstrings of the public names, and of `Agent`'s methods."""
    public = {name: getattr(rowcall, name) for name in rowcall.__all__}
    public |= {name: getattr(testing, name) for name in testing.__all__}
    public |= {f"Agent.{name}": getattr(rowcall.Agent, name) for name in ("ask", "stream")}
    for name, thing in public.items():
        if found := re.search(r"(?ms)^Example:\n(.*?)(?=^\S|\Z)", inspect.getdoc(thing) or ""):
            yield pytest.param(textwrap.dedent(found[1]), id=name)


@pytest.mark.filterwarnings("error::rowcall.FailedRows")
@pytest.mark.parametrize("source", list(help_examples()))
def test_the_examples_in_help_run(source, stage):
    stage.pages["/api/tags"] = {"models": [{"name": "qwen3"}]}
    stage.pages["/health"] = {"model": {"available": True}}
    tickets = pl.read_parquet("tickets.parquet")
    tickets.with_columns(gold=pl.lit("bug")).write_parquet("tickets.parquet")
    exec(source, {"rowcall": rowcall} | vars(testing))


def prose(page):
    return FENCED.sub("", page.read_text())


def cited(text):
    return re.findall(r"`([^`]+)`", text)


def table_rows(text):
    """The cells of each row of the text's tables, headers aside."""
    bodies = re.findall(r"(?m)^\|[-|]+\n((?:\|.*\n)+)", text)
    return [[cell.strip() for cell in row.split("|")[1:-1]] for row in "".join(bodies).splitlines()]


def section(page, heading):
    return prose(page).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, CHECKOUT / "CHANGELOG.md"], ids=name_of)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_layers_are_those_that_the_linter_holds():
    settings = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())
    held = settings["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = table_rows(section(ARCHITECTURE, "Layers"))
    listed = [[Path(name).stem for name in cited(layer)] for layer, _ in rows]
    assert listed == [re.findall(r"\w+", layer) for layer in held]


def bound_by(statement):
    if isinstance(statement, ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
        return [statement.name]
    if isinstance(statement, ast.Assign | ast.AnnAssign):
        stored = (n for n in ast.walk(statement) if isinstance(getattr(n, "ctx", None), ast.Store))
        return [getattr(node, "id", None) or getattr(node, "attr", None) for node in stored]
    return []


@cache
def defined_in(file):
    """A module's own names, with its classes' methods and attributes as `Class.member`."""
    names = set()
    for statement in ast.parse(file.read_text()).body:
        names.update(bound_by(statement))
        if isinstance(statement, ast.ClassDef):
            members = (name for node in ast.walk(statement) for name in bound_by(node))
            names.update(f"{statement.name}.{name}" for name in members)
    return names


def exists(citation):
    """Whether it is a command, a path or a name of the project."""
    program, _, arguments = citation.partition(" ")
    if program == "make":
        return f"\n{arguments}:" in (CHECKOUT / "Makefile").read_text()
    if program == "rowcall":
        return arguments.split()[0] in main.list_commands(click.Context(main))
    if "/" in citation or citation.endswith(".py"):
        return (LIBRARY / citation).exists() or (CHECKOUT / citation).exists()
    return any(citation in defined_in(file) for file in LIBRARY.rglob("*.py"))


def test_all_that_the_architecture_page_cites_exists():
    assert [citation for citation in cited(prose(ARCHITECTURE)) if not exists(citation)] == []


@pytest.mark.parametrize(
    "citation", ["make cake", "rowcall fly", "engine/crew.py", "Foreman", "Run.converse"]
)
def test_a_wrong_citation_would_be_caught(citation):
    assert not exists(citation)


@pytest.mark.parametrize("heading", ["The two seams", "One row, from input to results"])
def test_the_architecture_page_puts_each_name_in_its_own_file(heading):
    rows = [row for row in table_rows(section(ARCHITECTURE, heading)) if len(row) > 2]
    assert rows
    for *_, file, names, _ in rows:
        assert set(cited(names)) <= defined_in(LIBRARY / file.strip("`")), file
