"""Check the settings, key, account, journal, clock, news and models. Only --order trades."""

import asyncio
import sys
from collections.abc import AsyncIterator
from dataclasses import asdict
from typing import Annotated

import typer

from kestrel.checks.doctor import Check, CheckStatus, examine
from kestrel.checks.trial_order import TrialOrder, prepare_trial
from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, home_or_defaults, print_json
from kestrel.domain.errors import InputError
from kestrel.domain.fields import read_symbol
from kestrel.domain.text import amount, one_line


def command(
    as_json: JsonOption = False,
    home: HomeOption = None,
    order: Annotated[
        bool, typer.Option("--order", help="Instead, take one smallest trade, once you confirm.")
    ] = False,
    symbol: Annotated[
        str | None, typer.Option(help="For --order. Default: the universe's first.")
    ] = None,
    yes: Annotated[
        bool, typer.Option("--yes", help="Confirm --order without being asked.")
    ] = False,
) -> None:
    if (symbol or yes) and not order:
        raise InputError("--symbol and --yes go with --order.")

    async def shown(found: AsyncIterator[Check]) -> list[Check]:
        checks = []
        async for check in found:
            checks.append(check)
            if not as_json:
                detail = f"\n{'':19}".join(map(one_line, check.detail.split("\n")))
                print(f"{check.status:9}{check.name:10}{detail}", flush=True)
        return checks

    async def try_order() -> list[Check]:
        async with prepare_trial(home_or_defaults(home), symbol and read_symbol(symbol)) as trial:
            _confirm(trial, yes)
            return await shown(trial.steps())

    checks = asyncio.run(try_order() if order else shown(examine(home_or_defaults(home))))
    failed = [check.name for check in checks if check.status is CheckStatus.FAILED]
    passed = "The trial trade went as it should." if order else "No check failed."
    if as_json:
        print_json({"ok": not failed, "checks": [asdict(check) for check in checks]})
    else:
        print(f"\nTo fix: {', '.join(failed)}." if failed else f"\n{passed}")
    if failed:
        raise typer.Exit(CHECK_FAILED)


def _confirm(trial: TrialOrder, yes: bool) -> None:
    plan, money = trial.plan, "REAL MONEY" if trial.mode == "live" else "demo money"
    print(
        f"This buys {amount(plan.quantity)} {plan.symbol}, about {plan.quantity * plan.price:,.2f} "
        f"USDT of {money}, and sells it again at once.\nIt costs two fees, the spread, and "
        "whatever the price does meanwhile. Its stop-loss is 3% away.",
        file=sys.stderr,
    )
    if not yes:
        print(f"Type {plan.symbol} to go on: ", end="", file=sys.stderr, flush=True)
        if not (typed := sys.stdin.readline()):
            raise InputError("\nNothing was sent. With no terminal, confirm with --yes.")
        if typed.strip().upper() != plan.symbol:
            raise InputError(f"Nothing was sent, as that is not {plan.symbol}.")
