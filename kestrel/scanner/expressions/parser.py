"""Reads an expression into a term. Whatever is not on the allow-list is a ValueError with its fix.

Python's parser gives the tree, and nothing of Python is compiled or run.
"""

import ast
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from functools import reduce
from math import isfinite

from kestrel.domain.text import shortened
from kestrel.scanner.expressions import functions as f
from kestrel.scanner.expressions.terms import Term, constant, named

MOST_CHARACTERS = 1000
MOST_DEPTH = 30
MOST_CANDLES = 25_000
"""Of history, for each symbol. The daemon holds them all in memory."""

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
    "#": "put a comment on a line of its own",
}
_ALLOWED = "use numbers, names, functions, + - * /, comparisons, `and`, `or` and `not`"
_TOO_DEEP = f"this is nested more than {MOST_DEPTH} deep: make it simpler"
_ELSEWHERE = {
    "crossover": "crosses_above",
    "crossunder": "crosses_below",
    "shift": "ago",
    "roc": "change_pct",
    "bollinger": "bb_upper",
    "bbands": "bb_upper",
}
"""What Pine Script, pandas and TA-Lib call them, where the spelling would not lead there."""


@dataclass(frozen=True, slots=True)
class Vocabulary:
    series: Collection[str]
    """The names whose values are read bar by bar."""
    constants: Mapping[str, float]


def parse_condition(text: str, words: Vocabulary) -> Term:
    return _Reader(words).condition(_tree(text))


def parse_number(text: str, words: Vocabulary) -> Term:
    return _Reader(words).term(_tree(text))


def _tree(text: str) -> ast.expr:
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"this has {len(text):,} characters: cut it to {MOST_CHARACTERS:,}")
    text = " ".join(text.split())
    if foreign := _FOREIGN.search(text):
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
        match node:
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
                return term
            case ast.Call(func=ast.Name(id=name)) if f.FUNCTIONS[name].condition:
                return term
        raise ValueError(f"{_quoted(node)} is a number, not a condition: compare it with something")

    def term(self, node: ast.expr) -> Term:
        term = self._read(node)
        if term.value is not None and not isfinite(term.value):
            raise ValueError(f"{_quoted(node)} is too large or divides by zero: check it")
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
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, node.args)
            case ast.Tuple(elts=[_, _, *_]):
                raise ValueError("a comma only parts a function's arguments: write 60000 or 0.5")
        raise ValueError(f"{_quoted(node)} is not allowed: {_ALLOWED}")

    def _name(self, name: str) -> Term:
        if name in self.words.constants:
            return constant(self.words.constants[name])
        if name in self.words.series:
            return named(name)
        if name in f.FUNCTIONS:
            raise ValueError(f"{name} is a function: write {f.FUNCTIONS[name].usage(name)}")
        if name.lower() in ("true", "false"):
            raise ValueError(
                f"{name} is not an expression: write a condition, or leave the key out"
            )
        near = _near(name, (*self.words.constants, *self.words.series))
        guess = f"did you mean {near!r}? Otherwise list" if near else "list"
        raise ValueError(
            f"unknown name {shortened(name, 40)!r}: {guess} it under `params`, "
            "or under `facts` if it is a fact of your own"
        )

    def _call(self, name: str, nodes: list[ast.expr]) -> Term:
        if name not in f.FUNCTIONS:
            near = _ELSEWHERE.get(name.lower()) or _near(name, f.FUNCTIONS)
            fix = f"did you mean {near!r}?" if near else f"there are {', '.join(f.FUNCTIONS)}"
            raise ValueError(f"unknown function {shortened(name, 40)!r}: {fix}")
        function, terms = f.FUNCTIONS[name], [self.term(node) for node in nodes]
        usage, count = function.usage(name), len(function.series)
        if function.series == ("x",) and (not terms or terms[0].value is not None):
            terms.insert(0, named("close"))
        series, given = terms[:count], [term.value for term in terms[count:]]
        left_out = list(function.settings.values())[len(given) :]
        if len(series) < count or len(given) > len(function.settings) or None in left_out:
            raise ValueError(f"{name} has the wrong arguments: write {usage}")
        settings = zip(function.settings, (*given, *left_out), strict=True)
        return function.build(*series, *(_setting(key, value, usage) for key, value in settings))


def _setting(key: str, value: float | None, usage: str) -> float:
    if value is None:
        raise ValueError(f"in {usage}, `{key}` is the same at every bar: give a number or a param")
    if key == "width":
        return value
    if value != int(value) or not 1 <= value <= MOST_CANDLES:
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
