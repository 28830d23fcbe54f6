"""`askonce import`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument

from askonce.cli import log_options, options
from askonce.core.errors import AskonceError


def import_(
    file: Annotated[Path, Argument(help="A file that `askonce export` wrote.")],
    upstream: options.Upstreams = None,
    key_env: log_options.KeyEnv = log_options.KEY_VARIABLE,
    key_header: log_options.KeyHeader = None,
    no_key: log_options.NoKey = False,
    source: log_options.From = None,
    renew: log_options.Renew = False,
    data_dir: options.DataDir = None,
    store: options.StoreUrl = None,
    namespace: options.Namespace = None,
    config: options.Config = None,
) -> None:
    """File an export's entries under your own key and upstream."""
    from askonce.assembly import Assembly
    from askonce.insight.portable import importing
    from askonce.insight.portable.depot import Depot, Fate
    from askonce.insight.portable.format import read_header
    from askonce.insight.portable.opening import work_on
    from askonce.insight.portable.profile import Profile, mismatches, published

    settings = options.settings_of(
        config, upstream=upstream, data_dir=data_dir, store=store, namespace=namespace
    )
    header = read_header(file)
    source = importing.choose_source(importing.credentials_in(file), source)
    # Memoized results belong to no service and no key.
    credential = log_options.credential_of(key_env, key_header, no_key or source is None)
    if source is not None and not settings.services:
        raise AskonceError("entries belong to one service: give the --upstream that the gateway will have")

    async def work(assembly: Assembly) -> bool:
        engine, depot = assembly.engine, Depot(assembly.engine)
        refiling = importing.Refiling(assembly.exchange.planner, credential, header.labels)
        await importing.import_entries(file, refiling, depot, source, engine.runtime.now() if renew else None)
        found = log_options.tell_fates(depot.fates, {Fate.EXPIRED: "--renew counts it from now"}, credential)
        exported = Profile(Profile.of(settings).services, header.profile.rules if header.profile else {})
        if any(exported.rules.values()):
            typer.echo(f"Serve them with the rules they were made under: {exported.rules_in_words()}.")
        for mismatch in mismatches(exported, await published(engine.store)):
            typer.echo(f"Warning: {mismatch}.", err=True)
        if (await engine.books.notes()).labels != header.labels:
            labels = " ".join(f"{name}={value}" for name, value in header.labels.items()) or "none"
            typer.echo(f"Warning: they are found only under their own version labels ({labels}).", err=True)
        return found

    if not work_on(settings, work):
        raise typer.Exit(1)
