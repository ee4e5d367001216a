"""A pooled study driven through REST, with an independent stand-in for the cryptography.

The server treats keys and sealed seeds as opaque bytes. Here a sealed seed is random bytes that
seed the mask directly, and the caller supplies each trustee's noise, so the sum is known exactly.
"""

import base64
import hashlib
from dataclasses import dataclass
from uuid import UUID, uuid4

import numpy as np

from testing.processes import ADMIN_TOKEN
from testing.studies import StudyDriver

TRUSTEE_NAMES = ("east", "west")


def encode_bytes(data):
    return base64.b64encode(data).decode()


def create_trustees(names=TRUSTEE_NAMES):
    return [
        {"name": name, "public_key": encode_bytes(bytes([index]) * 1216)}
        for index, name in enumerate(names)
    ]


def _expand_mask(sealed_seed, length):
    return np.frombuffer(hashlib.shake_128(sealed_seed).digest(8 * length), "<u8")


@dataclass
class Upload:
    round_name: str
    site: str
    id: UUID
    body: dict

    @property
    def masked_counts(self):
        return base64.b64decode(self.body["masked_counts"])


class PooledDriver(StudyDriver):
    """The default table has three counts: events by day 10, then censorings at days 0 and 10."""

    def __init__(self, server, **definition):
        defaults = {"mechanism": "pooled", "intervals": [10], "trustees": create_trustees()}
        name = server.post_study(**defaults | definition)
        super().__init__(server.url, name, server.directory / name)
        self._table_length = self.admin.info().table_length
        self._tokens = {("site", "north"): self.site_token}
        self._rng = np.random.default_rng(0)

    def get_token(self, role, name):
        if (role, name) not in self._tokens:
            response = self.call(ADMIN_TOKEN, "POST", "/tokens", json={"role": role, "name": name})
            self._tokens[role, name] = response.json()["token"]
        return self._tokens[role, name]

    def create_round(self, name, **fields):
        return self.call(ADMIN_TOKEN, "POST", "/rounds", json={"name": name, **fields})

    def close_round(self, name, **parameters):
        return self.call(ADMIN_TOKEN, "POST", f"/rounds/{name}/close", params=parameters)

    def get_round(self, name, token=ADMIN_TOKEN):
        return self.call(token, "GET", f"/rounds/{name}").json()

    def create_upload(self, round_name, site, counts):
        seeds = [self._rng.bytes(1168) for _ in TRUSTEE_NAMES]
        masks = sum(_expand_mask(seed, len(counts)) for seed in seeds)
        masked_counts = (np.array(counts, "<i8").view("<u8") + masks).tobytes()
        body = {
            "masked_counts": encode_bytes(masked_counts),
            "sealed_seeds": [*map(encode_bytes, seeds)],
            "digest": hashlib.sha256(masked_counts + b"".join(seeds)).hexdigest(),
        }
        return Upload(round_name, site, uuid4(), body)

    def send_upload(self, upload, **parameters):
        path = f"/rounds/{upload.round_name}/uploads/{upload.id}"
        token = self.get_token("site", upload.site)
        return self.call(token, "PUT", path, json=upload.body, params=parameters)

    def upload(self, round_name, site, counts):
        upload = self.create_upload(round_name, site, counts)
        response = self.send_upload(upload)
        assert response.status_code == 201, response.text
        return upload

    def create_share(self, round_name, trustee, noise=0):
        """Return the body of a share for the uploads that the server now lists."""
        token = self.get_token("trustee", trustee)
        listing = self.call(token, "GET", f"/rounds/{round_name}/seeds").json()
        values = np.full(self._table_length, noise, "<i8").view("<u8")
        for seed in listing["seeds"]:
            values -= _expand_mask(base64.b64decode(seed["sealed_seed"]), len(values))
        round_id = listing["round"]["id"]
        digests = "".join(sorted(seed["digest"] for seed in listing["seeds"]))
        content = UUID(round_id).bytes + digests.encode() + values.tobytes()
        return {
            "round_id": round_id,
            "uploads": [{"site": s["site"], "digest": s["digest"]} for s in listing["seeds"]],
            "values": encode_bytes(values.tobytes()),
            "digest": hashlib.sha256(content).hexdigest(),
        }

    def send_share(self, round_name, trustee, share):
        token = self.get_token("trustee", trustee)
        return self.call(token, "PUT", f"/rounds/{round_name}/share", json=share)

    def send_manifest(self, round_name, trustee, share):
        token = self.get_token("trustee", trustee)
        manifest = {field: share[field] for field in ("round_id", "uploads")}
        return self.call(token, "PUT", f"/rounds/{round_name}/manifest", json=manifest)

    def answer_round(self, round_name, trustee, noise=0):
        share = self.create_share(round_name, trustee, noise)
        response = self.send_share(round_name, trustee, share)
        assert response.status_code == 200, response.text
        return share

    def run_round(self, name, counts_by_site, **fields):
        """Take a new round to its end, without noise, and return its description."""
        response = self.create_round(name, **fields)
        assert response.status_code == 201, response.text
        for site, counts in counts_by_site.items():
            self.upload(name, site, counts)
        self.close_round(name)
        for trustee in TRUSTEE_NAMES:
            self.answer_round(name, trustee)
        return self.get_round(name)

    def export_sums(self):
        """Return the stored counts by round."""
        sums = {}
        for line in self.call(ADMIN_TOKEN, "GET", "/export").text.splitlines()[1:]:
            _, round_name, *_, count = line.replace('"', "").split(",")
            sums.setdefault(round_name, []).append(int(count))
        return sums
