"""kestrel doctor"""

from dataclasses import asdict

import typer

from kestrel.cli.common import CHECK_FAILED, HomeOption, JsonOption, print_json


def command(as_json: JsonOption = False, home: HomeOption = None) -> None:
    """Check the settings, key, account, journal, clock, model and broker. Sends no order."""
    import asyncio

    from kestrel.config.home import Home
    from kestrel.domain.text import one_line
    from kestrel.ops.doctor import Check, Status, examine

    async def run() -> list[Check]:
        checks = []
        async for check in examine(Home.find(home)):
            checks.append(check)
            if not as_json:
                detail = f"\n{'':19}".join(map(one_line, check.detail.split("\n")))
                print(f"{check.status:9}{check.name:10}{detail}", flush=True)
        return checks

    checks = asyncio.run(run())
    failed = [check.name for check in checks if check.status is Status.FAILED]
    if as_json:
        print_json({"ok": not failed, "checks": [asdict(check) for check in checks]})
    else:
        print(f"\nTo fix: {', '.join(failed)}." if failed else "\nNo check failed.")
    if failed:
        raise typer.Exit(CHECK_FAILED)
