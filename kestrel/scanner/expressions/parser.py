"""Reads an expression into a term. Whatever is not on the allow-list is a ValueError with its fix.

Python's parser gives the tree, and nothing of Python is compiled or run.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import reduce
from math import isfinite

from kestrel.domain.errors import InputError
from kestrel.domain.fields import symbol_name
from kestrel.domain.text import shortened
from kestrel.domain.times import DAY, MINUTE, parse_span
from kestrel.scanner.expressions import functions as f
from kestrel.scanner.expressions.indicators import all_functions
from kestrel.scanner.expressions.terms import Term, applied, constant, named

MOST_CHARACTERS = 1000
MOST_DEPTH = 30
MOST_CANDLES = 25_000
"""Of history, for each symbol. The daemon holds them all in memory."""

_MOST_STEPS = 150
"""Of operations within each other, through all of the `let` names that an expression uses."""
_QUOTED = re.compile(r"""(\b(?:on|of) ?\( ?)(["'])[\w /:.-]*\2""")
_Join = Callable[[Term, Term], Term]
_ARITHMETIC: Mapping[type, _Join] = {
    ast.Add: f.add,
    ast.Sub: f.subtract,
    ast.Mult: f.multiply,
    ast.Div: f.divide,
}
_COMPARISONS: Mapping[type, _Join] = {
    ast.Gt: f.greater,
    ast.Lt: lambda a, b: f.greater(b, a),
    ast.GtE: lambda a, b: f.negated(f.greater(b, a)),
    ast.LtE: lambda a, b: f.negated(f.greater(a, b)),
    ast.NotEq: f.unequal,
    ast.Eq: lambda a, b: f.negated(f.unequal(a, b)),
}
_FOREIGN = re.compile(
    r"[^\w .,()+\-*/<>=!]|!(?!=)|(?<![<>=!])=(?!=)|\*\*|\b(?:ta|math)\.|\b(?-i:AND|OR|NOT)\b"
    r"|\b[0-9][0-9.]*+(?!e[+-]?[0-9]+\b)[a-z_]\w*",
    re.ASCII | re.IGNORECASE,
)
_INSTEAD = {
    "&": "write `and`",
    "|": "write `or`",
    "!": "write `not`",
    "~": "write `not`",
    "=": "compare with ==, >= or <=, and give arguments in order, without their names",
    "[": "write an earlier value as ago(close, 1)",
    "%": "write a plain number",
    "**": "write x * x",
    "^": "write x * x",
    "≥": "write >=",
    "≤": "write <=",
    **{word.upper(): f"write `{word}`" for word in ("and", "or", "not")},
    **dict.fromkeys(("ta.", "math."), "write the function's name alone"),
    **dict.fromkeys("\"'", 'quotes are only for on("4h", x) and of("BTC", x)'),
    "#": "put a comment on a line of its own",
}
_ALLOWED = "use numbers, names, functions, + - * /, comparisons, `and`, `or` and `not`"
_TOO_DEEP = f"this is nested more than {MOST_DEPTH} deep: make it simpler"
_ELSEWHERE = {
    "crossover": "crosses_above",
    "crossunder": "crosses_below",
    "shift": "ago",
    "bollinger": "bb_upper",
}
"""What Pine Script and pandas call them, where the spelling would not lead there."""


@dataclass(frozen=True, slots=True)
class Parsed:
    term: Term
    is_condition: bool


@dataclass(frozen=True, slots=True)
class Vocabulary:
    series: Collection[str]
    """The names whose values are read bar by bar."""
    constants: Mapping[str, float]
    defined: Mapping[str, Parsed] = field(default_factory=dict)
    """The names under `let`."""


def parse_condition(text: str, words: Vocabulary) -> Term:
    return _Reader(words).condition(_tree(text))


def parse(text: str, words: Vocabulary) -> Parsed:
    reader, tree = _Reader(words), _tree(text)
    return Parsed(reader.term(tree), reader.is_condition(tree))


def _tree(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"this has {len(text):,} characters: cut it to {MOST_CHARACTERS:,}")
    text = " ".join(text.split())
    if foreign := _FOREIGN.search(_QUOTED.sub(r"\1", text)):
        found = shortened(foreign[0], 20)
        raise ValueError(f"{found!r} has no meaning here: {_INSTEAD.get(found, _ALLOWED)}")
    if text.count("(") != text.count(")"):
        raise ValueError(f"this has {text.count('(')} of ( and {text.count(')')} of ): match them")
    try:
        tree = ast.parse(text, mode="eval").body
    except (RecursionError, MemoryError):
        raise ValueError(_TOO_DEEP) from None
    except SyntaxError as error:
        if "nested" in error.msg:
            raise ValueError(_TOO_DEEP) from None
        rest = text[error.offset - 1 :] if error.offset else ""
        where = f"from {shortened(rest, 20)!r} on" if rest else "to its end"
        raise ValueError(f"this cannot be read {where}: {_ALLOWED}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MOST_DEPTH):
        level = [c for node in level for c in ast.iter_child_nodes(node) if isinstance(c, ast.expr)]
    if level:
        raise ValueError(_TOO_DEEP)
    return tree


@dataclass(frozen=True, slots=True)
class _Reader:
    words: Vocabulary

    def condition(self, node: ast.expr) -> Term:
        term = self.term(node)
        if self.is_condition(node):
            return term
        raise ValueError(f"{_quoted(node)} is a number, not a condition: compare it with something")

    def is_condition(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(id=name) if name in self.words.defined:
                return self.words.defined[name].is_condition
            case ast.IfExp():
                return self.is_condition(node.body) and self.is_condition(node.orelse)
            case ast.Call(func=ast.Name(id="on" | "of" | "ago")):
                return any(map(self.is_condition, node.args))
            case ast.Call(func=ast.Name(id=name)):
                return all_functions()[name].condition
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return True
        return False

    def term(self, node: ast.expr) -> Term:
        term = self._read(node)
        if term.value is not None and not isfinite(term.value):
            raise ValueError(f"{_quoted(node)} is too large or divides by zero: check it")
        if term.depth > _MOST_STEPS:
            raise ValueError(_TOO_DEEP)
        return term

    def _read(self, node: ast.expr) -> Term:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return constant(float(str(value)))
            case ast.Name(id=name):
                return self._name(name)
            case ast.UnaryOp(op=ast.Not()):
                return f.negated(self.condition(node.operand))
            case ast.UnaryOp(op=ast.USub()):
                return f.subtract(constant(0), self.term(node.operand))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.term(node.operand)
            case ast.BinOp() if type(node.op) in _ARITHMETIC:
                return _ARITHMETIC[type(node.op)](self.term(node.left), self.term(node.right))
            case ast.BoolOp():
                join = f.both if isinstance(node.op, ast.And) else f.either
                return _balanced(join, [self.condition(value) for value in node.values])
            case ast.Compare() if all(type(op) in _COMPARISONS for op in node.ops):
                terms = [self.term(each) for each in (node.left, *node.comparators)]
                links = zip(node.ops, terms, terms[1:], strict=False)
                return _balanced(f.both, [_COMPARISONS[type(op)](a, b) for op, a, b in links])
            case ast.IfExp():
                return f.choose(
                    self.condition(node.test), *map(self.term, (node.body, node.orelse))
                )
            case ast.Call(func=ast.Name(id="on" | "of" as name), keywords=[]):
                return self._elsewhere(name, node.args)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, node.args)
            case ast.Tuple(elts=[_, _, *_]):
                raise ValueError("a comma only parts a function's arguments: write 60000 or 0.5")
        raise ValueError(f"{_quoted(node)} is not allowed: {_ALLOWED}")

    def _name(self, name: str) -> Term:
        if name in self.words.constants:
            return constant(self.words.constants[name])
        if name in self.words.defined:
            return self.words.defined[name].term
        if name in self.words.series:
            return named(name)
        if name in f.CLOCK:
            return f.CLOCK[name]
        if function := all_functions().get(name):
            raise ValueError(f"{name} is a function: write {function.usage(name)}")
        if name.lower() in ("true", "false"):
            raise ValueError(
                f"{name} is not an expression: write a condition, or leave the key out"
            )
        near = _near(name, (*self.words.constants, *self.words.defined, *self.words.series))
        guess = f"did you mean {near!r}? Otherwise list" if near else "list"
        raise ValueError(
            f"unknown name {shortened(name, 40)!r}: {guess} it under `params` or `let`, "
            "or under `facts` if it is a fact of your own"
        )

    def _elsewhere(self, name: str, nodes: list[ast.expr]) -> Term:
        match name, nodes:
            case "on", [ast.Constant(value=str(text)), node]:
                return applied(None, self.term(node), span=bar_length(text))
            case "of", [ast.Constant(value=str(text)), node]:
                return applied(None, self.term(node), symbol=symbol_name(text))
        raise ValueError(f'{name} has the wrong arguments: write on("4h", x) or of("BTC", x)')

    def _call(self, name: str, nodes: list[ast.expr]) -> Term:
        if (function := all_functions().get(name)) is None:
            raise _unknown_function(name)
        terms = [self.term(node) for node in nodes]
        usage, count = function.usage(name), len(function.series)
        if function.series == ("x",) and (not terms or terms[0].value is not None):
            terms.insert(0, named("close"))
        series, given = terms[:count], [term.value for term in terms[count:]]
        left_out = list(function.settings.values())[len(given) :]
        if len(series) < count or len(given) > len(function.settings) or None in left_out:
            raise ValueError(f"{name} has the wrong arguments: write {usage}")
        settings = zip(function.settings, (*given, *left_out), strict=True)
        read = (_setting(key, value, function.settings[key], usage) for key, value in settings)
        return function.build(*series, *read)


def bar_length(text: str) -> int:
    """The length of a timeframe's bars. Raises ValueError."""
    try:
        span = parse_span(text)
    except InputError:
        span = 0
    if not span or span % MINUTE or DAY % span:
        raise ValueError("this must divide a day into whole bars: write 15m, 1h, 4h, 12h or 1d")
    return span


def _unknown_function(name: str) -> ValueError:
    functions = all_functions()
    near = _ELSEWHERE.get(name.lower()) or _near(name, (*functions, "on", "of"))
    fix = f"did you mean {near!r}?" if near else "docs/reference/playbooks.md lists them"
    if outputs := [each for each in functions if each.startswith(f"{name}_")]:
        fix = f"name one of its outputs, which are {', '.join(outputs)}"
    return ValueError(f"unknown function {shortened(name, 40)!r}: {fix}")


def _setting(key: str, value: float | None, default: float | None, usage: str) -> float:
    if value is None:
        raise ValueError(f"in {usage}, `{key}` is the same at every bar: give a number or a param")
    if isinstance(default, float):
        return value
    if value != int(value) or not (0 if key.endswith("matype") else 1) <= value <= MOST_CANDLES:
        raise ValueError(
            f"in {usage}, `{key}` is {value:g}: it counts bars of history, "
            f"so make it a whole number from 1 to {MOST_CANDLES:,}"
        )
    return int(value)


def _balanced(join: _Join, terms: list[Term]) -> Term:
    """Combine terms in halves, so that a long chain does not make a deep term."""
    if len(terms) <= 2:
        return reduce(join, terms)
    half = len(terms) // 2
    return join(_balanced(join, terms[:half]), _balanced(join, terms[half:]))


def _near(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(get_close_matches(word.lower(), list(choices), n=1)), None)


def _quoted(node: ast.expr) -> str:
    return f"`{shortened(ast.unparse(node), 40)}`"
