"""The command for the cache."""

from fsljax.base import caches
from fsljax.base.files import cache_folder


def cache(clear: bool) -> None:
    """Show how much the cache holds, or clear it. That is safe while a job runs."""
    if clear and (busy := caches.clear()):
        print(f"Kept {busy} entries that a running job is writing.")
    sizes = caches.sizes()
    for kind, size in sizes.items():
        print(f"{size / 1e6:>10,.1f} MB  {caches.KINDS[kind]}")
    print(f"{sum(sizes.values()) / 1e6:>10,.1f} MB  in {cache_folder()}")
