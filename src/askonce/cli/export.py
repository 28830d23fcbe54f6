"""`askonce export`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from askonce.cli import options
from askonce.core.errors import AskonceError


def export(
    file: Annotated[Path, Argument(help="The file to write; gzipped if its name ends in .gz.")],
    credential: Annotated[str | None, Option(metavar="FINGERPRINT", help="Only this credential's.")] = None,
    tenant: Annotated[str | None, Option(metavar="NAME", help="Only this tenant's.")] = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Only those asked of this model.")] = None,
    data_dir: options.DataDir = None,
    store: options.StoreUrl = None,
    namespace: options.Namespace = None,
    config: options.Config = None,
) -> None:
    """Write the valid entries to a portable file. It holds answers, but no requests and no keys."""
    from askonce.insight.portable.exporting import Choice, export_entries
    from askonce.insight.portable.opening import work_on

    settings = options.settings_of(config, data_dir=data_dir, store=store, namespace=namespace)
    if settings.store.url is None and not settings.folder.is_dir():
        raise AskonceError(f"there is no store in {settings.folder}: give its --data-dir or --store")
    choice = Choice(credential, tenant, model)
    counts = work_on(settings, lambda assembly: export_entries(assembly.engine, file, choice))
    typer.echo(f"Wrote {counts.total():,} entries to {file}.")
    if len(counts) > 1:
        for name, count in counts.most_common():
            typer.echo(f"{count:>9,} of the credential {name}")
