"""Usage: fetch_with_rattler.py PREFIX NAME=VERSION... Unpacks conda-forge packages, without their dependencies."""

import asyncio
import os
import sys

import rattler


async def fetch(prefix: str, pins: list[str]) -> None:
    specs = [rattler.MatchSpec(pin.replace("=", "==")) for pin in pins]
    platforms = [rattler.Platform.current(), rattler.Platform("noarch")]
    found = await rattler.Gateway().query(["conda-forge"], platforms, specs, recursive=False)
    records = []
    for spec in specs:
        builds = [record for group in found for record in group if spec.matches(record)]
        if not builds:
            sys.exit(f"conda-forge has no {spec} for {platforms[0]}")
        records.append(max(builds, key=lambda record: record.build_number))
    await rattler.install(records, prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(fetch(sys.argv[1], sys.argv[2:]))
    os._exit(0)  # rattler's threads can crash the interpreter while it shuts down.
