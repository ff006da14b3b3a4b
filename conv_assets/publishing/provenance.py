"""Records what a published run was made from: its input files, settings and versions."""

import json
import platform
from importlib.metadata import version
from typing import Any

from conv_assets import __version__
from conv_assets.audiences.refusals import stored as refusals
from conv_assets.project import Project, tables
from conv_assets.project.data_folder import URL_LOGIN
from conv_assets.project.tables.facts import FileFacts, TableFacts

_LIBRARIES = ("dagster", "duckdb", "numba", "numpy", "pandas", "pyarrow", "scikit-learn", "scipy")


def _describe_table(project: Project, name: str) -> dict[str, Any]:
    table = project.store.get(name)
    prefix = f"{name}_files"
    store = refusals.listed_store(project) if name == refusals.NAME else project.store
    cleaned = (store.find(f"{prefix}/{child}") for child in (store.root / prefix).children())
    files = sorted(
        (facts.file, facts.read, facts.digest) for facts in map(FileFacts.of, filter(None, cleaned))
    )
    described = [dict(zip(("name", "rows", "digest"), file, strict=True)) for file in files]
    return {"id": table.id, "rows": TableFacts.of(table).rows, "files": described}


def provenance(project: Project) -> dict[str, Any]:
    """Return a run's `inputs`, `settings` and `versions`. Storage options and the logins in URLs are left out."""
    settings = project.settings.model_dump_json(exclude={"storage": {"options"}})
    libraries = {name: version(name) for name in _LIBRARIES}
    return {
        "inputs": {name: _describe_table(project, name) for name in tables.SCHEMAS},
        "settings": json.loads(URL_LOGIN.sub("", settings)),
        "versions": {"conv-assets": __version__, "python": platform.python_version(), **libraries},
    }
