"""The in-memory snapshots of recently queried studies."""

import threading
from contextlib import closing
from uuid import UUID

from cachetools import LRUCache, cached

from privsurv_engine import Snapshot, create_snapshot, needs_sources
from privsurv_server.mechanisms import create_server_mechanism
from privsurv_server.storage.database import Database
from privsurv_server.storage.releases import iter_active_releases
from privsurv_server.storage.studies import StoredStudy
from privsurv_shared.analyses.common import Query


class SnapshotCache:
    """Keyed by the study's id and version, which each request reads from the database.

    The version is read before the releases, so a snapshot can be newer than its key, never older.
    """

    def __init__(self, database: Database, capacity_bytes: int) -> None:
        self._database = database
        # The size is capped so that an oversized snapshot evicts the others and is still cached.
        self._cache: LRUCache[tuple[UUID, UUID, bool], Snapshot] = LRUCache(
            capacity_bytes, lambda snapshot: min(snapshot.max_size_bytes, capacity_bytes)
        )
        self._condition = threading.Condition()  # Concurrent queries wait for a single load.
        memoize = cached(
            self._cache,
            lambda study, by_source: (study.id, study.version, by_source),
            condition=self._condition,
        )
        self._get_or_load = memoize(self._load_snapshot)

    def get_snapshot(self, study: StoredStudy, query: Query) -> Snapshot:
        """Return a snapshot for `query`. It holds each site's table only if `query` needs them."""
        return self._get_or_load(study, needs_sources(study.definition, query))

    def evict_study(self, study_id: UUID, kept_version: UUID | None = None) -> None:
        with self._condition:
            for key in [
                key for key in self._cache if key[0] == study_id and key[1] != kept_version
            ]:
                del self._cache[key]

    def _load_snapshot(self, study: StoredStudy, by_source: bool) -> Snapshot:
        self.evict_study(study.id, kept_version=study.version)
        mechanism = create_server_mechanism(study.definition)
        with closing(iter_active_releases(self._database, study)) as stored:
            aggregates = mechanism.aggregate_releases(release for _, release in stored)
            return create_snapshot(study.definition, aggregates, by_source=by_source)
